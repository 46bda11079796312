"""Registers `TransformationFactory("mpcc_hybrid.big_m")` and its like. The work is imported by the first use."""

from typing import Any

from pyomo.core.base.transformation import Transformation, TransformationFactory


@TransformationFactory.register("mpcc_hybrid", doc="Replace complementarity pairs, by the given method")
class PairsTransformation(Transformation):
    """`mpcc_hybrid.transform` behind Pyomo's interface. `apply_to` and `create_using` take `method` and `t`."""

    method = "big-m"

    def _apply_to(self, model: Any, **settings: Any) -> None:
        from mpcc_hybrid.mpcc.plain.transform import transform_in_place

        transform_in_place(model, **{"method": self.method, **settings})

    def _create_using(self, model: Any, **settings: Any) -> Any:
        from mpcc_hybrid.mpcc.plain.transform import transform

        return transform(model, **{"method": self.method, **settings})


for _method in ("big-m", "sos1", "scholtes", "penalty", "fischer-burmeister", "product"):
    TransformationFactory.register(f"mpcc_hybrid.{_method.replace('-', '_')}", doc=f"Replace pairs by {_method}")(
        type("PairsTransformation", (PairsTransformation,), {"method": _method})
    )
