import pickle
from dataclasses import replace

import families
import numpy as np
import pytest
from scipy.signal import lfilter

import mpcc_hybrid as mh
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.task import Task
from mpcc_hybrid.training.validation import RUNS_AWAY, judged

pytestmark = pytest.mark.filterwarnings("ignore:Too little excitation")
U = np.random.default_rng(0).normal(size=300)


@pytest.mark.parametrize("name", families.NAMES)
def test_every_family_learns_a_plant_of_its_kind_from_two_runs_with_gaps(name):
    plant = families.model(name, 2, True)
    runs = [families.data(plant, 250, seed, noise=0.01) for seed in (0, 5)]
    y = [run.y.copy() for run in runs]
    y[0][100:120], y[1][::7, 0] = np.nan, np.nan
    data = plant.dataset([run.u for run in runs], y)
    fit = mh.fit(data, families.family(name, 2, True), starts=2, effort=0.15, workers=1)
    assert mh.evaluate(fit.model, families.data(plant, seed=9)).bfr > 0.9
    assert fit.score.rmse == mh.evaluate(fit.model, data).rmse


def test_runs_stay_apart():
    runs = [lfilter([0, 1], [1, -0.9], u, zi=[x0])[0] for u, x0 in ((U + 1, 0), (U[::-1], -10))]
    model = mh.fit(mh.Dataset([U + 1, U[::-1]], runs), mh.Linear(1)).model
    assert model.parameters["A"].item() == pytest.approx(0.9, abs=1e-7)


@pytest.mark.parametrize(
    ("y", "family"),
    [(2 * U, mh.Linear(1, feedthrough=True)), (np.roll(U, 3), mh.Linear(1, delay=2)), (np.roll(U, 3), mh.Linear(3))],
)
def test_outputs_come_on_the_right_sample(y, family):
    assert mh.fit(mh.Dataset(U, y)[3:], family).score.bfr > 1 - 1e-6


def test_a_slow_plant_that_starts_far_from_its_mean_is_fitted_well():
    u = np.repeat([1.0, 0.2, 0.8, 0.5], 100)
    y = lfilter([0, 0.005], [1, -0.995], u) + 0.002 * np.random.default_rng(0).normal(size=400)
    assert mh.fit(mh.Dataset(u, y), mh.Linear(2)).score.bfr > 0.97


def test_a_grey_box_with_no_parameters_comes_back_as_it_is():
    family = mh.GreyBox(lambda x, u, p: (0.5 * x + u, x), 1, 1, {})
    assert mh.fit(mh.Dataset(U, lfilter([0, 1], [1, -0.5], U)), family, starts=1).score.bfr == pytest.approx(1)


def test_an_integrator_with_an_offset_is_learnt():
    assert mh.fit(mh.Dataset(U + 5, np.cumsum(np.roll(U, 1) + 0.2))[1:], mh.Linear(1)).score.bfr > 1 - 1e-6


@pytest.mark.parametrize("options", [{}, {"window": 5}])
def test_an_unstable_plant_is_learnt(options):
    x = lfilter([0, 1], [1, -0.5], U)
    data = mh.Dataset(U - x, x)  # x+ = 1.5 x + u under feedback
    assert mh.fit(data, mh.Linear(1), **options).model.parameters["A"].item() == pytest.approx(1.5, abs=1e-5)


def test_a_model_that_diverges_is_never_returned():
    family = mh.GreyBox(lambda x, u, p: (p.a * x + u, x), 1, 1, {"a": (3.0, 2.0, 4.0)})
    with pytest.raises(RuntimeError, match="diverges"):
        mh.fit(mh.Dataset(U, lfilter([0, 1], [1, -0.5], U)), family, starts=2, noise=False)


def test_a_start_that_diverges_is_recovered():
    family = mh.GreyBox(lambda x, u, p: (p.a * x + u, x), 1, 1, {"a": 3.0})
    model = mh.fit(mh.Dataset(U, lfilter([0, 1], [1, -0.5], U)), family, starts=1).model
    assert model.parameters["a"] == pytest.approx(0.5)


def test_the_seed_alone_decides_the_model():
    data = families.data(families.model("rnn"), noise=0.05)
    thetas = [
        mh.fit(data, mh.RNN(2, 3), effort=0.1, seed=s, workers=w).model.theta for s, w in ((1, 1), (1, 3), (2, 1))
    ]
    np.testing.assert_array_equal(thetas[0], thetas[1])
    assert not np.array_equal(thetas[0], thetas[2])


def test_a_job_gives_the_same_after_pickling():
    task = Task(families.data(families.model("rnn"), noise=0.05))
    half = Candidate.of(task, mh.RNN(2, 3), 1).advanced(task, 0.05)
    sent_task, sent = pickle.loads(pickle.dumps((task, half)))
    np.testing.assert_array_equal(sent.advanced(sent_task, 0.1).theta, half.advanced(task, 0.1).theta)


def test_held_out_samples_do_not_reach_the_trainer():
    task = Task(families.data(families.model("rnn"), noise=0.05))
    y = task.data.y.copy()
    for first, end in task.samples.held_out:
        y[first:end] += 0.1
    other = replace(task, data=mh.Dataset(task.data.u, y, task.data.dt), scaling=task.channels)
    first, second = (Candidate.of(t, mh.RNN(2, 3)).advanced(t, 0.05) for t in (task, other))
    np.testing.assert_array_equal(first.theta, second.theta)
    assert first.trials[0].error < second.trials[0].error


def test_units_and_integer_types_do_not_matter():
    u, y = np.rint(20 * U + 100).astype(np.uint8), np.rint(lfilter([0, 20], [1, -0.8], U)).astype(int)
    fits = [mh.fit(mh.Dataset(*pair), mh.Linear(1)) for pair in ((u, y), (1.0 * u, 1.0 * y), (1e-6 * u, 1e9 + 1e5 * y))]
    np.testing.assert_array_equal(fits[0].model.theta, fits[1].model.theta)
    assert fits[2].score.bfr == pytest.approx(fits[0].score.bfr, abs=1e-6)


@pytest.mark.parametrize("family", [mh.Linear(1), mh.LSTM(1), mh.NARX(1, 1, 1)])
def test_many_short_runs(family):
    runs = [lfilter([0, 1], [1, -0.6], u, zi=[u[-1]])[0] for u in U.reshape(-1, 10)]
    assert mh.fit(mh.Dataset(list(U.reshape(-1, 10)), runs), family, effort=0.2).score.bfr > 0.95


def test_nothing_is_printed_off_a_terminal(capfd):
    mh.fit(mh.Dataset(U, np.roll(U, 1)), mh.Linear(1))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((U, U), {}, "Expected a Dataset"),
        (mh.Dataset(U[:5], U[:5]), {}, "Too few samples"),
        (mh.Dataset(U[:30], U[:30]), {"family": mh.RNN(4)}, "Too few samples"),
        (mh.Dataset(U, np.full(300, 0.1)), {}, "'y1' is constant"),
        (None, {"family": mh.Linear}, "Expected a family"),
        (None, {"family": mh.Linear(1, delay=500)}, "Too few samples"),
        (None, {"family": families.model("linear")}, "sample time"),
        (None, {"loss": "huber"}, "must be a Loss"),
        (None, {"loss": mh.CrossEntropy()}, "outputs of 0 and 1"),
        (None, {"penalty": mh.L1(0.1, on="Q")}, "no parameter 'Q'"),
        (None, {"penalty": mh.Bounds(1, 0)}, "crossed"),
        (None, {"penalty": mh.GroupLasso(0.1, "pieces")}, "no pieces"),
        (None, {"family": mh.RNN(2, freeze_linear=True), "penalty": mh.GroupLasso(0.1)}, "frozen"),
        (None, {"family": mh.Linear(1, binary=True), "loss": mh.Huber()}, "predicts probabilities"),
        (None, {"feedback": "yes"}, "feedback must be True or False"),
        (None, {"effort": 0}, "effort"),
        (None, {"holdout": 0.9}, "holdout"),
        (None, {"workers": 0}, "workers"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mh.fit(data or mh.Dataset(U, np.roll(U, 1)), **{"family": mh.Linear(1)} | options)


def test_a_model_that_runs_away_on_wider_inputs_loses_to_one_that_does_not():
    u = np.random.default_rng(0).uniform(-1, 1, 300)
    task = Task(mh.Dataset(u, lfilter([0, 1], [1, -0.5], u)))
    family = mh.RNN(1, 1, output_hidden=(), activation="relu")
    # Past the record's largest state, the neuron adds this much to the pole.
    peak = 1.01 * np.abs(task.samples.y).max()
    named = {"A": [[0.5]], "B": [[0.85]], "C": [[1]], "d": [0], "f_W1": [[1, 0]], "f_b1": [-peak], "f_b2": [0]}
    equations = task.equations(family)
    tame, wild = (judged(task, task.samples, equations, equations.pack(named | {"f_W2": [[w]]}), None) for w in (0, 50))
    assert (tame.fault, wild.fault) == ("", RUNS_AWAY)
    assert tame.rank < wild.rank


def test_a_position_with_friction_does_not_drift():
    rng, x, rows = np.random.default_rng(0), np.zeros(2), []
    for target in np.sin(np.arange(7500) / 150) + 0.3 * rng.normal(size=150).repeat(50):
        rows.append((force := 4 * (target - x[0]) - 2 * x[1], x[0]))
        x = x + 0.02 * np.array([x[1], force - 1.5 * x[1] - 0.3 * np.tanh(10 * x[1])])
    train, test = mh.Dataset(*np.transpose(rows)).split(0.8)
    fit = mh.fit(train, mh.Linear(2))
    assert fit.score.bfr > 0.6
    assert mh.evaluate(fit.model, test).bfr > 0.6


def test_a_custom_loss_is_read_anew_at_each_fit():
    data, errors = mh.Dataset(U, lfilter([0, 1], [1, -0.8], U) + U[::-1]), []

    def loss(y, predicted):
        return weight * (predicted - y) ** 2

    for weight in (1.0, 5.0):  # noqa: B007
        errors.append(mh.fit(data, mh.Linear(1), loss=mh.CustomLoss(loss), noise=False).held_out_error)
    assert errors[1] / errors[0] == pytest.approx(5, rel=0.05)


def test_the_held_out_error_is_that_of_the_penalised_model():
    data = mh.Dataset(U, lfilter([0, 1], [1, -0.8], U))
    fits = (mh.fit(data, mh.Linear(2), penalty=mh.L1(weight), starts=1, noise=False) for weight in (1e-4, 0.1))
    light, heavy = (fit.held_out_error for fit in fits)
    assert heavy > 100 * light
