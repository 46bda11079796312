"""A model whose inputs act some samples later."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.family import Family, Shapes
from mpcc_hybrid.models.layout import DelayLine, Layout, Sample
from mpcc_hybrid.models.model import Model


@dataclass(frozen=True)
class Delayed(Family):
    """The family `inner` under u[k - delays]. Its state is that of `inner`, then the inputs on their way."""

    inner: Family
    delays: tuple[int, ...]

    @property
    def scaled(self) -> bool:  # type: ignore[override]
        return self.inner.scaled

    @property
    def linear(self) -> bool:
        return self.inner.linear

    @property
    def _waiting(self) -> list[Sample]:
        return [Sample("u", j, lag) for j, delay in enumerate(self.delays) for lag in range(1, delay + 1)]

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        own = (
            entry._replace(lag=entry.lag + self.delays[entry.channel])
            if isinstance(entry, Sample) and entry.signal == "u"
            else entry
            for entry in self.inner.state_layout(inputs, outputs)
        )
        return (*own, *self._waiting)

    def typical_state(self) -> Any:
        return self.inner.typical_state()

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        return self.inner.shapes(inputs, outputs)

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        own = x.numel() - len(self._waiting)
        line = DelayLine(self._waiting, x[own:, 0], u)
        acting = line.take([Sample("u", j, delay) for j, delay in enumerate(self.delays)])
        following, y = self.inner.step(x[:own], acting, p, outputs)
        return ca.vertcat(following, line.shifted()), y


def with_dead_time(model: Model, delays: Sequence[int]) -> Model:
    """The model with each input delayed by so many samples more."""
    if not any(delays):
        return model
    statistics, more = model.statistics, (0, sum(delays))
    if statistics is not None:
        spread = np.pad(statistics.state_covariance, more) + np.diag(
            np.pad(0 * statistics.state_mean, more, constant_values=1)
        )
        statistics = replace(statistics, state_mean=np.pad(statistics.state_mean, more), state_covariance=spread)
    return replace(
        model, family=Delayed(model.family, tuple(delays), binary=model.family.binary), statistics=statistics
    )
