"""Measurements that are wild or missing."""

import families
import numpy as np
import pytest

import mpcc_hybrid as mh

A, B, C = np.array([[1.6, -0.64], [1, 0]]), np.array([[1.0], [0]]), np.array([[0.02, 0.02]])


def loop(spoil, unit=1.0, reference=0.5, noise=0.0, steps=120, seed=0):
    """(inputs, steps) with `spoil(k, y)` as the measurement, which it gives in a unit of 1."""
    mpc = mh.MPC(mh.OCP(mh.LinearModel(A, B, unit * C), 20, u_bounds=(-1, 1), move_limit=0.2), u_prev=0)
    x, taken, errors = np.zeros(2), [], noise * np.random.default_rng(seed).normal(size=steps)
    for k in range(steps):
        taken.append(mpc.step(unit * spoil(k, (C @ x)[0] + errors[k]), reference=unit * reference))
        x = A @ x + B @ taken[-1].u
    return np.array([step.u[0] for step in taken]), taken


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize(
    ("wild", "when"), [(-9999, [60]), (3.4e38, [60]), (0, [60]), (-9999, [0]), (-9999, range(60, 66))]
)
def test_a_wild_measurement_is_a_missing_one(unit, wild, when):
    missing, _ = loop(lambda k, y: np.nan if k in when else y, unit, noise=0.002)
    u, steps = loop(lambda k, y: wild if k in when else y, unit, noise=0.002)
    assert u.tolist() == missing.tolist()
    assert [k for k, step in enumerate(steps) if not step.success] == list(when)
    assert steps[when[0]].status is mh.Status.INVALID_NUMBER
    assert "'y1' is implausible" in steps[when[0]].message


def test_a_jump_that_lasts_is_accepted():
    u, steps = loop(lambda k, y: y + 0.9 * (k >= 60), steps=200)
    assert [k for k, step in enumerate(steps) if not step.success] == [60, 61]
    assert u[-1] == pytest.approx(0.5 - 0.9, abs=1e-4)


@pytest.mark.parametrize("reference", [0, 0.01, 0.5])
def test_noise_and_a_modest_load_are_not_flagged(reference):
    for seed in range(10):
        _, steps = loop(lambda k, y: y + 0.1 * (k >= 60), reference=reference, noise=0.03, seed=seed)
        assert [k for k, step in enumerate(steps) if not step.success] == []


def test_a_fitted_model_knows_what_is_wild_from_training():
    model = families.model("linear", 2)
    mpc, y = mh.MPC(mh.OCP(model, 6, disturbances="u2"), u_prev=2), model.outputs.mean
    assert "'y2' is implausible" in mpc.step([y[0], -9999], reference=y, disturbance=2).message
    steps = [mpc.step(y, disturbance=v) for v in (2, -9999, 2.3)]
    assert [step.success for step in steps] == [True, False, True]
    assert "disturbance 'u2'" in steps[1].message


@pytest.mark.parametrize("u_prev", [None, 0])
@pytest.mark.parametrize(
    "model",
    [mh.LinearModel(0.9, 0.1, [[1], [2]]), mh.PWAModel([[[0.9, 0, 0.1, 0]], [[0, 0.9, 0.2, 0]]], np.zeros((2, 1, 4)))],
    ids=["filtered", "lagged"],
)
def test_an_output_that_is_never_measured(model, u_prev):
    mpc, y = mh.MPC(mh.OCP(model, 10, output_weight=[1, 0], u_bounds=(0, 5)), u_prev=u_prev), 0.2
    for _ in range(150):
        step = mpc.step([y, np.nan], reference=[1, np.nan])
        y = 0.9 * y + 0.12 * step.u[0]
    assert y == pytest.approx(1, abs=1e-4)
    assert "'y2' is not finite" in step.message
