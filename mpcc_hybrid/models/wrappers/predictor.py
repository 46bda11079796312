"""Any family with its noise model, as one more family. Its free run is the one-step prediction of the first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.family import Equations, Family, Shapes, equations_of
from mpcc_hybrid.models.layout import Layout
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.noise import Noise
from mpcc_hybrid.signals.arrays import Array

NOISE = ("noise_K", "noise_L", "noise_a")
"""The parameters that follow those of the inner family: the gains and the pole of `Noise`."""
_MOST_GAIN = 4.0  # A larger one only cancels against K, which then throws a nonlinear model's state far off.


@dataclass(frozen=True)
class Predictor(Family):
    """The equations of `Noise`. The state is [d, x], and the inputs are those that `predictor_inputs` makes.

    Attributes:
        inner: The equations of the model.
        scale: The size of each output in the units of those. e and d are divided by it.
    """

    inner: Equations
    scale: tuple[float, ...]

    @property
    def scaled(self) -> bool:  # type: ignore[override]
        return self.inner.family.scaled

    @property
    def black_box(self) -> bool:  # type: ignore[override]
        return self.inner.family.black_box

    @property
    def must_be_stable(self) -> bool:
        """An unstable predictor can fit its window, by an initial state that cancels what would grow."""
        return True

    @property
    def encoder_lags(self) -> int:
        return self.inner.family.encoder_lags

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        return (*(f"noise_d{i + 1}" for i in range(outputs)), *self.inner.layout)

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        return self.inner.shapes | dict(zip(NOISE, [(self.inner.moving, outputs), (outputs,), (outputs,)], strict=True))

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        inner, (K, L, a), scale = self.inner, (p[name] for name in NOISE), np.array(self.scale)
        (d, x), (u, y, flag) = ca.vertsplit(x, [0, outputs, x.numel()]), self._parts(u)
        p = {name: p[name] for name in inner.shapes}
        predicted = inner.family.step(x, u, p, outputs)[1] + scale * d
        e = flag * (y - predicted) / scale
        x = x + ca.vertcat(K @ e, ca.SX(inner.states - inner.moving, 1))
        return ca.vertcat(a * (d + L * e), inner.family.step(x, u, p, outputs)[0]), predicted

    def encoded(self, past: ca.SX, p: Mapping[str, ca.SX]) -> ca.SX:
        m, outputs = self.inner.inputs, self.inner.outputs
        rows = ca.reshape(past, m + 3 * outputs, self.encoder_lags)
        own = ca.vec(ca.vertcat(rows[:m, :], rows[-outputs:, :]))
        return ca.vertcat(ca.SX(outputs, 1), self.inner.family.encoded(own, p))

    def held(self) -> tuple[str, ...]:
        return self.inner.family.held()

    def bounds(self) -> dict[str, tuple[float | None, float | None]]:
        return self.inner.family.bounds() | {"noise_a": (0.0, 1.0), "noise_L": (-_MOST_GAIN, _MOST_GAIN)}

    def sizes(self) -> dict[str, Any]:
        states = np.append(self.inner.state_sizes, np.ones(self.inner.moving - self.inner.hidden))
        return self.inner.family.sizes() | {"noise_K": states[:, None]}

    def penalised(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if name not in NOISE]

    def typical_state(self) -> Array:
        return np.append(np.zeros(self.inner.outputs), self.inner.typical_state)

    def repaired(self, p: dict[str, Array]) -> dict[str, Array]:
        return self.inner.family.repaired(p)

    def state_groups(self) -> list[list[int]]:
        return [[self.inner.outputs + i for i in group] for group in self.inner.family.state_groups()]

    def maxima(self, names: Sequence[str]) -> list[str]:
        return self.inner.family.maxima(names)

    def plant_inputs(self, inputs: int) -> int:
        return self.inner.inputs

    def _parts(self, u: ca.SX) -> list[ca.SX]:
        m, outputs = self.inner.inputs, self.inner.outputs
        return ca.vertsplit(u, [0, m, m + outputs, m + 2 * outputs])

    def __str__(self) -> str:
        return str(self.inner.family)


def predictor_equations(inner: Equations, weight: Array) -> Equations:
    """`weight` makes each output about 1 in size. It is rounded, so that logs of one plant share machine code."""
    family = Predictor(inner, tuple(np.exp2(-np.rint(np.log2(weight))).tolist()))
    return equations_of(family, inner.inputs + 2 * inner.outputs, inner.outputs)


def predictor_inputs(u: Array, y: Array) -> Array:
    """Rows of [u, y, whether each y was measured]."""
    return np.hstack([u, np.nan_to_num(y), ~np.isnan(y)])


def predictor_of(model: Model) -> tuple[Equations, Array]:
    """The equations and the parameters of a model that has a noise model."""
    assert model.noise is not None
    equations, noise = predictor_equations(model.equations, model.output_weight), model.noise
    K = noise.state_gain / _gain_units(model, equations)
    return equations, np.concatenate([model.theta, K.ravel(), noise.disturbance_gain, noise.pole])


def noise_of(model: Model, equations: Equations, theta: Array, deviation: Array) -> Noise:
    """The way back, for the model whose predictor these are. `deviation` is in the units of the equations."""
    K, L, a = (equations.unpack(theta)[name] for name in NOISE)
    return Noise(K * _gain_units(model, equations), L, a, deviation * model.scaling["y"][1])


def _gain_units(model: Model, equations: Equations) -> Array:
    assert isinstance(equations.family, Predictor)
    states = model.scaling["x"][1][: model.equations.moving]
    return np.outer(states, 1 / (model.scaling["y"][1] * np.array(equations.family.scale)))
