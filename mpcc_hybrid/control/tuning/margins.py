"""The classical margins of a linear loop, for each input while the other loops are closed."""

import numpy as np

from mpcc_hybrid.control.tuning.feedback import Law, Spectrum, Weights
from mpcc_hybrid.control.tuning.linearisation import Complex, Linearisation
from mpcc_hybrid.control.tuning.tuner import Tuner
from mpcc_hybrid.estimation.filter import Kalman
from mpcc_hybrid.signals.arrays import Array

_WORST = {
    "gain_margin": np.min,
    "gain_margin_down": np.max,
    "phase_margin": np.min,
    "delay_margin": np.min,
    "peak_sensitivity": np.max,
    "noise_gain": np.max,
    "noise_moves": np.max,
}


def margins(tuner: Tuner, weights: Weights | None, adaptation: float, kalman: Kalman | None) -> dict[str, Array]:
    """The columns of `LoopCheck.margins`, each at its worst operating point. NaN without a linear loop."""
    if weights is None:
        return {name: np.full(tuner.dynamics.m, np.nan) for name in _WORST}
    found = np.array([_at(point.linear, tuner, weights, adaptation, kalman) for point in tuner.points])
    return {name: worst(found[..., k], axis=0) for k, (name, worst) in enumerate(_WORST.items())}


@np.errstate(all="ignore")
def _at(linear: Linearisation, tuner: Tuner, weights: Weights, adaptation: float, kalman: Kalman | None) -> Array:
    even = np.linspace(0, np.pi, 300 + 12 * linear.timing.dead)[1:]
    spectrum, law = Spectrum(linear, np.union1d(np.geomspace(1e-5, 1.0, 500), even)), Law.of(linear, weights)
    parts = spectrum.controller(law, spectrum.planner(law), spectrum.observer(tuner.filter_gain(kalman, linear)))
    Q = spectrum.smoothed(parts, adaptation)
    loops = [_of_loop(T, spectrum.frequencies) for T in np.einsum("fji,fij->jf", Q, spectrum.model)]
    table = np.array(loops if law.stable else [(1.0, 1.0, 0.0, 0.0, np.inf)] * len(loops))
    table[:, 3] *= tuner.dynamics.model.dt
    gain = spectrum.noise(Q, np.ones(len(linear.C))) / tuner.sizes
    return np.column_stack([table, gain, spectrum.noise(Q, tuner.noise) * tuner.scales.u])


def _of_loop(T: Complex, frequencies: Array) -> tuple[float, ...]:
    """From the complementary sensitivity. A factor k on the gain is at the limit of stability where T = 1 / (1 - k)."""
    factors = 1 - 1 / np.append(_where_zero(T.imag, T).real, T[-1].real)
    at = _where_zero(T.real - 0.5, T)  # the loop's gain is 1
    lags = np.angle(at / (at - 1)) % (2 * np.pi)
    return (
        factors[factors > 1].min(initial=np.inf),
        factors[factors < 1].max(initial=0.0),
        np.degrees(np.minimum(lags, 2 * np.pi - lags).min(initial=np.inf)),
        (lags / _where_zero(T.real - 0.5, frequencies)).min(initial=np.inf),
        np.abs(1 - T).max(),
    )


def _where_zero(signal: Array, values: Complex) -> Complex:
    """The values, interpolated to each change of the signal's sign."""
    k = np.flatnonzero(signal[:-1] * signal[1:] < 0)
    return values[k] + (values[k + 1] - values[k]) * signal[k] / (signal[k] - signal[k + 1])
