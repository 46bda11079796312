import numpy as np
import pytest
from scipy.signal import lfilter

from mpcc_hybrid.signals.spikes import missing_codes, spikes

N = 2000


def noise(size=1.0, seed=0):
    return size * np.random.default_rng(seed).normal(size=N)


def levels(dwell, seed=1):
    return np.repeat(np.random.default_rng(seed).uniform(1, 3, N // dwell), dwell)


def pulse(length, at=700):
    return 1.0 * ((np.arange(N) >= at) & (np.arange(N) < at + length))


def lag(u, pole):
    return u[0] + lfilter([0, 1 - pole], [1, -pole], u - u[0])


def prbs(chance):
    return np.cumsum(np.random.default_rng(2).random(N) < chance) % 2.0


SMOOTH = {
    "noisy": lag(levels(50), 0.9) + noise(0.01),
    "noise-free": lag(levels(50), 0.9),
    "quantised": np.round(lag(levels(200), 0.98) + noise(0.01), 1),
    "stepwise": levels(100),
    "constant": np.full(N, 2.5),
    "ramp": np.linspace(0, 3, N),
}
REAL = {
    **SMOOTH,
    "step": pulse(N),
    "pulse": pulse(6) + noise(0.001),
    "flicker": 20 + 0.1 * (noise() > 2.5),
    "on and off": 1.0 * (noise() > 2.5),
    "off and on": 1.0 * (noise() < 2.5),
    "full scale": 32767 * prbs(0.05),
    "both full scales": 9999 * (2 * prbs(0.05) - 1),
    "saturated": np.clip(20000 * lag(levels(50), 0.8), None, 32767).round(),
    "through 999": np.round(990 + 10 * lag(levels(50), 0.9)),
    "white": noise(),
    **{f"prbs {p}": prbs(p) + noise(0.01) for p in (0.02, 0.1, 0.5)},
    **{f"pulse response {a} {s}": lag(pulse(1), a) + noise(s) for a in (0.15, 0.3, 0.6, 0.9) for s in (0, 1e-4, 1e-2)},
    **{f"derivative {s}": lfilter([1, -1], [1, -0.4], levels(200)) + noise(s) for s in (0, 1e-3)},
    **{f"ringing {w}": lfilter([1], [1, -1.6 * np.cos(w), 0.64], pulse(1)) + noise(1e-3) for w in (0.5, 1.5, 2.8)},
    "start from afar": 0.3 ** np.arange(N) + noise(1e-3),
}


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("name", REAL)
def test_real_signals_have_no_spikes(name, held):
    assert not spikes(REAL[name], held=held).any()


@pytest.mark.parametrize("rows", [[0], [0, 1], [N - 1], [310], [310, 311, 312], [310, 313, 920, 1530]])
@pytest.mark.parametrize("name", SMOOTH)
def test_wild_samples_are_found(name, rows):
    values = SMOOTH[name].copy()
    values[rows] += 12
    values[500:520] = np.nan
    assert np.flatnonzero(spikes(values)).tolist() == rows
    assert not missing_codes(values).any()


@pytest.mark.parametrize("code", [-9999, 9999, -999.25, float(np.float32(-9999.9)), 32767, 1e30, -1.7e308])
@pytest.mark.parametrize("name", SMOOTH)
def test_codes_are_found_in_runs_of_any_length(name, code):
    values = SMOOTH[name].copy()
    values[:3] = values[300:1600] = code
    for found in (missing_codes(values), spikes(values), spikes(values, held=True)):
        assert (found == (values == code)).all()


@pytest.mark.parametrize("value", [1e3, 1e6, 1e7, -1e9, 5555])
def test_a_round_number_is_no_code(value):
    assert not missing_codes(np.append(SMOOTH["noisy"], value)).any()


def test_an_input_may_pulse_but_not_leave_its_range_far_behind():
    for values in (pulse(1), pulse(1) + noise(1e-3), levels(50) + 5 * pulse(1)):
        assert not spikes(values, held=True).any()
    assert np.flatnonzero(spikes(levels(50) + 500 * pulse(2), held=True)).tolist() == [700, 701]


@pytest.mark.parametrize("values", [[], [1.0], [np.nan] * 30, [0.0, 5.0] * 6])
def test_short_and_empty_channels(values):
    assert spikes(np.array(values)).tolist() == [False] * len(values)
