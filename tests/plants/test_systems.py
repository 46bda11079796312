import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

from mpcc_hybrid import plants

MAKERS = [plants.clip, plants.b_pwa, plants.b_lpv, plants.queueing_network, plants.sigma2]


@pytest.mark.parametrize("make", MAKERS)
def test_a_seed_fixes_the_experiment(make):
    (train, test), (again, _), (other, _) = (make().data(seed, train=60, test=20) for seed in (1, 1, 2))
    assert (len(train), len(test)) == (60, 20)
    assert np.array_equal(train.y, again.y)
    assert not np.allclose(train.y, other.y)


@pytest.mark.parametrize("make", [plants.clip, plants.b_pwa, plants.b_lpv])
def test_the_log_is_the_true_run_with_one_percent_of_noise(make):
    train, _ = make().data(train=2000, test=1)
    true = make().simulate(train.u)
    assert (train.y - true).std(axis=0) / true.std(axis=0) == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("make", "x", "u", "expected"),
    [
        (plants.sigma2, [4, 1], [-2], [1.4, 1.1]),
        (plants.sigma2, [0.04, 0], [0], [0, 0.04]),
        (plants.b_pwa, [0, 1], [1, 0], [0.06, -0.29]),
        (plants.b_lpv, [1, 2], [1, 1, 0.5, 0.5], [3.8, -1]),
    ],
)
def test_steps_worked_out_on_paper(make, x, u, expected):
    assert make().step(x, u) == pytest.approx(expected)


def test_the_queues_follow_their_flow_balance():
    def rates(_, x):
        first, second, third = 30 * x[0], 40 * min(x[1], 11), 70 * min(x[2], 11)
        return [second + third - first, first / 2 - second, first / 2 - third]

    plant = plants.queueing_network()
    expected = solve_ivp(rates, (0, 5), plant.x0, rtol=1e-9).y[:, -1]
    assert plant.step(plant.x0, [40, 70]) == pytest.approx(expected, rel=1e-5)


def test_the_shipped_log_is_that_of_sigma2():
    log, _ = plants.sigma2().data(seed=0, train=6000, test=1)
    assert pd.read_csv(plants.SIGMA2_LOG, index_col="time").to_numpy() == pytest.approx(log.to_frame().values, 1e-4)


def test_a_state_of_the_wrong_size_is_refused():
    with pytest.raises(ValueError, match=r"x must have shape \(2,\)"):
        plants.sigma2().step([1, 2, 3], [1])
