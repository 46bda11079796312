import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.delays import first_lags
from mpcc_hybrid.training.data.excitation import input_warnings
from mpcc_hybrid.training.selection import chosen
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import judged

U, NOISE = np.random.default_rng(0).normal(size=(2, 300))
LINEAR = mh.Dataset(U, lfilter([0, 0.5], [1, -0.8], U) + 0.05 * NOISE)
BENT = mh.Dataset(U, lfilter([0, 0.5], [1, -0.8], np.abs(U)) + 0.01 * NOISE)


def impulse_response(model, samples=8):
    rest = mh.Dataset(np.zeros(20), np.zeros(20))
    return model.simulate(np.eye(samples)[0], history=rest).y[:, 0]


@pytest.fixture(scope="module")
def bent_fit():
    return mh.fit(BENT, effort=0.1, workers=1)


def test_a_linear_plant_gets_a_linear_model_of_its_order():
    model = mh.fit(LINEAR, effort=0.1).model
    assert (model.family.linear, model.equations.hidden) == (True, 1)


def test_a_nonlinear_plant_gets_a_nonlinear_model(bent_fit):
    u = np.random.default_rng(5).normal(size=200)
    assert mh.evaluate(bent_fit.model, mh.Dataset(u, lfilter([0, 0.5], [1, -0.8], np.abs(u)))).bfr > 0.97


@pytest.mark.parametrize("constant", [-3, 3])
def test_a_constant_in_the_loss_does_not_hide_a_better_model(constant):
    fit = mh.fit(BENT, effort=0.1, loss=mh.CustomLoss(lambda y, predicted: (predicted - y) ** 2 + constant))
    assert 0 < fit.held_out_error < 0.01


def test_the_ranking_holds_the_choice_and_both_baselines(bent_fit):
    table = bent_fit.ranking.query("criterion == 'simulation'").set_index("model")
    assert table.held_out_error.is_monotonic_increasing
    assert table.held_out_error[table.chosen].tolist() == [bent_fit.held_out_error]
    assert (
        table.held_out_error[["hold the last value", "Linear(states=1, stable=True)"]].min()
        > 100 * bent_fit.held_out_error
    )


def test_a_join_of_runs_is_not_a_step():
    first, second = lfilter([0, 1], [1, -0.9], U[:150]), lfilter([0, 1], [1, -0.9], U[150:])
    first += (10 - first[-1]) * (1 - 0.9 ** np.arange(150)) / (1 - 0.9**149)
    u = U[:150] + (first[1] - U[0])
    model = mh.fit(mh.Dataset([u, U[150:]], [first, second - 10 * 0.9 ** np.arange(150)])).model
    assert impulse_response(model)[1:] == pytest.approx(0.9 ** np.arange(7), abs=1e-5)


@pytest.mark.parametrize("taps", [[2.0], [0, 0, 0, 1.0]])
def test_a_gain_and_a_delay_land_on_the_right_sample(taps):
    model = mh.fit(mh.Dataset(U, lfilter(taps, 1, U))).model
    assert impulse_response(model) == pytest.approx(np.pad(taps, (0, 8 - len(taps))), abs=1e-5)


def test_an_exact_plant_gets_its_own_order():
    assert mh.fit(mh.Dataset(U, lfilter([0, 1, 0.2], np.poly([0.8, 0.3, -0.6]), U))).model.family.states == 3


@given(st.lists(st.integers(0, 30), min_size=1, max_size=3), st.integers(0, 99))
def test_the_first_lag_of_each_input(lags, seed):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(2000, len(lags)))
    y = sum(lfilter([0] * lag + [1], [1, -0.7], column) for lag, column in zip(lags, u.T, strict=True))
    assert first_lags(Task(mh.Dataset(u, y + 0.1 * rng.normal(size=2000))).samples) == lags


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.ones(300), "'b' is constant"),
        (U, "'a' and 'b' are identical,"),
        (3 - 2 * U, "'a' and 'b' are identical but for scale"),
        ((np.arange(300) > 100) + 0.01 * NOISE, "excitation: the input 'b' crosses its range only once"),
        (np.sin(0.2 * np.arange(300)), "excitation: the input 'b' is one sinusoid"),
    ],
)
def test_a_poor_input_is_named(second, message):
    with pytest.warns(UserWarning, match=message):
        fit = mh.fit(mh.Dataset(np.column_stack([U, second]), LINEAR.y, input_names=["a", "b"]), mh.Linear(1))
    assert fit.score.bfr > 0.9


def test_outputs_that_no_input_drives_get_a_warning():
    with pytest.warns(UserWarning, match="No model explains even half"):
        mh.fit(mh.Dataset(U[:80], NOISE[:80]), effort=0.1)


def test_good_inputs_get_no_warning():
    time = np.arange(300)
    inputs = np.column_stack([U, np.sign(NOISE[:30]).repeat(10), np.sin(0.1 * time) + np.sin(0.37 * time)])
    assert input_warnings(inputs, ("a", "b", "c")) == []


def trial_of(task, family, pole=0.8, **more):
    """The plant of LINEAR with that pole, as a model of the family."""
    equations, gain = task.equations(family), 0.5 * task.channels[0].scale[0] / task.channels[1].scale[0]
    named = {"A": np.diag([pole] * family.states), "B": np.eye(family.states, 1) * gain, "C": np.eye(1, family.states)}
    offset = (0.5 * task.channels[0].mean - (1 - pole) * task.channels[1].mean) / task.channels[1].scale
    named["b" if family.linear else "f_b2"] = np.eye(family.states)[0] * offset
    return judged(task, task.samples, equations, equations.spread(named | more, 0.0), None)


def test_the_simplest_model_within_a_standard_error_is_taken():
    task = Task(LINEAR)
    exact, close, far = (
        trial_of(task, mh.Linear(2)),
        trial_of(task, mh.Linear(1), 0.801),
        trial_of(task, mh.Linear(1), 0.85),
    )
    assert chosen(task, [exact, close]) is close
    assert chosen(task, [exact, far]) is exact


def test_a_model_that_its_rivals_contradict_beyond_the_data_loses():
    task = Task(LINEAR)
    kink = {"f_W1": [[0, 1]], "f_b1": [-task.samples.u.max()], "f_W2": [[300]]}
    odd = trial_of(task, mh.RNN(1, 1, output_hidden=(), activation="relu"), **kink)
    others = [trial_of(task, mh.RNN(1, neurons, output_hidden=())) for neurons in (2, 3, 4)]
    assert chosen(task, [odd, others[0]]) is odd
    assert chosen(task, [odd, *others]) is others[0]


def test_samples_that_only_fill_a_delay_line_are_no_gain():
    task = Task(mh.Dataset(U, NOISE))
    idle = [task.equations(mh.Linear(1, delay=delay)) for delay in (0, 150)]
    near, far = (judged(task, task.samples, each, np.zeros(each.parameters), None).losses.sum() for each in idle)
    assert (near, far) == pytest.approx((task.samples.y[50:].var(), task.samples.y[150:].var()), rel=0.03)


def test_a_few_steps_into_an_integrator_under_drift_get_a_linear_model():
    rng = np.random.default_rng(4)
    u, load = np.repeat([0, 1, -1, 0.8, -1.2, 1], 200), lfilter([0.02], [1, -0.995], rng.normal(size=1200))
    y = lfilter([0, 0.01], [1, -1], u + load) + 0.02 * rng.normal(size=1200)
    model = mh.fit(mh.Dataset(u, y), effort=0.3).model
    assert model.family.linear
    assert np.diff(model.simulate(np.ones(20), history=mh.Dataset(u, y)).y[:, 0])[-1] == pytest.approx(0.01, rel=0.25)


def test_a_bent_sensor_under_on_off_control_is_right_between_the_two_inputs():
    rng, x, on, rows = np.random.default_rng(0), 0.0, 1.0, []
    for wanted in np.repeat([0, 0.5, -0.5, 0.2], 200):
        y = np.arcsinh(4 * x) / 2 + 0.01 * rng.normal()
        on = np.sign(wanted - y) if abs(wanted - y) > 0.3 else on
        rows.append((on, y))
        x = 0.85 * x + 0.15 * on
    data = mh.Dataset(*np.transpose(rows))
    model = mh.fit(data, effort=0.3).model
    levels = [model.simulate(np.full(60, u), history=data).y[-1, 0] for u in (-0.3, 0.1, 0.4)]
    assert levels == pytest.approx(np.arcsinh([-1.2, 0.4, 1.6]) / 2, abs=0.05)


@pytest.mark.parametrize("before", [30, 59, 190, 270])
def test_the_only_transient_of_a_step_test_is_never_held_out(before):
    u, below = np.arange(556) >= before, [1, -1.4, 0.66]
    y = lfilter([0, 0.26], below, u) + 0.02 * np.random.default_rng(0).normal(size=556)
    with pytest.warns(UserWarning, match="Too little excitation"):
        model = mh.fit(mh.Dataset(u, y)).model
    assert impulse_response(model) == pytest.approx(lfilter([0, 0.26], below, np.eye(8)[0]), abs=0.06)


def test_no_failure_of_a_candidate_ends_the_search(monkeypatch):
    advanced = Candidate.advanced

    def fragile(self, task, goal):
        if isinstance(self.equations.family, mh.LPV):
            raise np.linalg.LinAlgError("Singular matrix")
        return advanced(self, task, goal)

    monkeypatch.setattr(Candidate, "advanced", fragile)
    assert mh.fit(BENT, effort=0.1, workers=1).score.bfr > 0.9


def test_a_gentle_response_gets_no_dead_time():
    u = np.repeat(U[20:60], 25)
    y = lfilter([0, 0.002, 0.002], np.poly([0.95, 0.92]), u)
    data = mh.Dataset(u, y + 0.3 * y**2 + 0.02 * np.random.default_rng(1).normal(size=1000))
    assert min(first_lags(Task(data).samples)) > 2
    assert mh.fit(data, effort=0.3).model.family.delay < 2


def test_a_slow_disturbance_is_not_taken_for_a_nonlinearity():
    rng = np.random.default_rng(3)
    u, drift = rng.normal(size=60).repeat(20), lfilter([0.015], [1, -0.995], rng.normal(size=1200))
    model = mh.fit(mh.Dataset(u, lfilter([0, 0.2], [1, -0.8], u) + drift), effort=0.1).model
    assert impulse_response(model) - impulse_response(model)[0] == pytest.approx(
        [0, *0.2 * 0.8 ** np.arange(7)], abs=0.03
    )
    assert model.family.linear


def test_the_order_rises_for_as_long_as_that_gains():
    u = np.random.default_rng(2).normal(size=800)
    modes = sum(lfilter([0, 1], [1, -1.9 * np.cos(angle), 0.92], u) for angle in (0.3, 0.9, 1.5, 2.2))
    assert mh.fit(mh.Dataset(u, modes), effort=0.1).model.family.states == 8


@pytest.mark.parametrize("stage", ["search.search._nonlinear", "pwa.lineage.Lineage.advanced", "fitting.finished"])
def test_ctrl_c_keeps_the_best_so_far(monkeypatch, stage):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"mpcc_hybrid.training.{stage}", interrupt)
    with pytest.warns(UserWarning, match="interrupted"):
        fit = mh.fit(LINEAR, effort=0.1)
    assert fit.score.bfr > 0.9
    assert fit.ranking.chosen.sum() == 1


def test_a_dask_cluster_gives_the_serial_model(bent_fit):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with warnings.catch_warnings(action="ignore"), distributed.LocalCluster(**options) as cluster:
        fit = mh.fit(BENT, effort=0.1, workers=cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 20
    assert np.array_equal(fit.model.theta, bent_fit.model.theta)
    assert fit.ranking.equals(bent_fit.ranking)


def test_a_family_that_is_too_large_to_compile_is_passed_over():
    u = np.random.default_rng(0).normal(size=(200, 14))
    y = lfilter([0, 0.5], [1, -0.5], u.sum(axis=1))[:, None] + 0.1 * np.random.default_rng(1).normal(size=(200, 12))
    assert mh.fit(mh.Dataset(u, y), effort=0.05).score.bfr > 0.9


def test_a_noisy_initial_state_counts_on_a_long_record_too():
    u, noise = np.random.default_rng(3).normal(size=(2, 100_000))
    data = mh.Dataset(u, lfilter([0, 0.14], [1, -0.99], u) + 0.05 * noise)
    lagged, hidden = (mh.fit(data, f, effort=0.1, noise=False).held_out_error for f in (mh.PWA(1, 1, 1), mh.Linear(1)))
    # The noise of y[0] decays by 0.99 a step. That adds 24 % over 200 samples, in one of the two free runs.
    assert lagged / hidden == pytest.approx(1.12, abs=0.07)
