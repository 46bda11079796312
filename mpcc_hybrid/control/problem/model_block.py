"""The block `dynamics` of an OCP's Pyomo model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyomo.core as pyo
from pyomo.core.base.block import ScalarBlock
from pyomo.mpec import Complementarity

from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.scales import Scales
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.models.export.pyomo_block import Chain, Formulation, add_steps, rows_of
from mpcc_hybrid.mpcc.problem.watch import Watch
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.jumps import has_conditions


class _Block(ScalarBlock):
    """Notes whether its contents have been accessed. Until then, the slow check for changes is skipped."""

    def __getattribute__(self, name: str) -> Any:
        if name in ("start", "step", "_decl_order"):  # The last is behind every search and every addition.
            object.__setattr__(self, "opened", True)
        return super().__getattribute__(name)


class ModelBlock:
    """`sqp` takes the dynamics from the model's graph, so the block stays empty until someone else may look at it."""

    def __init__(self, model: Any, dynamics: Dynamics, scales: Scales, formulation: Formulation | None) -> None:
        self._model, self._dynamics, self._scales, self._formulation = model, dynamics, scales, formulation
        self.is_chain = formulation is None
        self._edited = self._loaded = False
        self._empty()

    def _empty(self) -> None:
        self._block = self._model.dynamics = _Block()
        self._filled = False
        self._watch, self._block.opened = Watch(), False
        self._steps: list[Any] = []

    @property
    def has_binaries(self) -> bool:
        """Whether the model's conditions are stated as binary variables, which need `bound` before a solve."""
        return getattr(self._formulation, "binaries", False)

    def fill(self, *, binaries: bool | None = None) -> None:
        """State the model's equations, unless that has been done. A solver may need conditions in the other form."""
        m, dynamics, scales, n = self._model, self._dynamics, self._scales, self._dynamics.n
        other = binaries is not None and binaries != self.has_binaries and self.is_chain
        if self._filled and other and has_conditions(dynamics.model.graph) and not self.edited():
            m.del_component("dynamics")
            self._empty()
            self._formulation = None
        if self._filled:
            return
        self._formulation = self._formulation or Chain(dynamics.model, binaries=bool(binaries))
        offset = list(m.offset.values())
        y = [[entry - offset[n + i] for i, entry in enumerate(row)] for row in rows_of(m.y)]
        start = {i: (m.x[0, i] - m.x0[i]) / float(scales.x[i]) == 0 for i in range(n)}
        self._block.start = pyo.Constraint(range(n), rule=start)
        shift = np.array(offset[:n], dtype=object)
        add_steps(self._block, self._formulation, rows_of(m.x), self._inputs(), y, (scales.x, scales.y), shift)
        self._filled, self._watch, self._steps = True, watch_of(self._block), list(self._block.step.values())
        self._block.opened = False
        if self._loaded:
            self.load()

    def load(self) -> None:
        """Give the variables inside the values that follow from those of x and u."""
        self._loaded = True
        if not (self._filled and self._formulation):
            return
        x, inputs = rows_of(self._model.x), self._inputs()
        for t, block in enumerate(self._steps):
            point = (np.array([entry.value for entry in row[t]], dtype=np.float64) for row in (x, inputs))
            self._formulation.start(block, *point, last=t == len(x) - 1)

    def bound(self, data: StepData, move_limit: Array | None) -> None:
        """Derive the binaries' bounds from this state and from the bounds that the inputs have in the Pyomo model."""
        sides = [(u.value,) * 2 if u.fixed else u.bounds for u in self._model.u.values()]
        u = np.array(sides, dtype=float).reshape(*data.guess.shape, 2)
        u = np.where(np.isnan(u), [-np.inf, np.inf], u)
        if move_limit is not None and data.has_prev[0]:
            reach = np.outer(np.arange(len(u)) + 1, move_limit)[..., None] * [-1, 1] + data.u_prev[:, None]
            u = reach.clip(u[..., :1], u[..., 1:])
        inputs = np.concatenate([u, data.disturbance[..., None].repeat(2, axis=2)], axis=1)[:, self._dynamics.order]
        assert isinstance(self._formulation, Chain)
        x0 = np.column_stack([data.x0, data.x0])
        self._formulation.bound(self._steps, x0, inputs[[*range(len(u)), -1]], data.offset[: len(x0)], closed=True)

    def edited(self) -> bool:
        """Whether the block says anything else than the model does."""
        block = self._block
        if self._edited or getattr(self._model, "dynamics", None) is not block or not block.active:
            return True
        return block.opened and self._watch.changed()

    @contextmanager
    def unnoticed(self) -> Iterator[None]:
        """Around a look at the model that changes nothing."""
        opened = self._block.opened
        try:
            yield
        finally:
            self._block.opened = opened

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_edited": self.edited(), "_watch": Watch(), "_opened": self._block.opened}

    def __setstate__(self, state: dict[str, Any]) -> None:
        opened = state.pop("_opened")
        vars(self).update(state)
        if self._filled:
            self._watch = watch_of(self._block)
        self._block.opened = opened

    def _inputs(self) -> list[list[Any]]:
        u = rows_of(self._model.u)
        v = rows_of(self._model.disturbance) or [[]] * len(u)
        return [self._dynamics.joined(u[t], v[t]) for t in (*range(len(u)), -1)]


def watch_of(root: Any, variables: Any = None) -> Watch:
    """Of a block, and of one more indexed variable."""
    watch, blocks = Watch(), list(root.block_data_objects())
    parts: dict[Any, list[Any]] = {pyo.Block: [], pyo.Constraint: [], pyo.Var: [], Complementarity: []}
    parts[pyo.Var] += [] if variables is None else variables.values()
    for block in blocks:
        watch.contents(block._decl_order)
        for component in block.component_objects(descend_into=False):
            watch.contents(component._data)
            parts.get(component.ctype, []).extend(component.values())
    watch.attributes(blocks, "_active")
    watch.attributes(parts[pyo.Constraint], "_active", "_expr")
    watch.attributes(parts[pyo.Var], "_fixed", "_lb", "_ub", "_domain")
    watch.attributes(parts[Complementarity], "_active", "_args")
    return watch
