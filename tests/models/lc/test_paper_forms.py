from dataclasses import fields, replace
from itertools import product

import daqp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpcc_models import needs_scip

import mpcc_hybrid as mh
from mpcc_hybrid.models.family import equations_of
from mpcc_hybrid.models.lc.conditions import check_conditions
from mpcc_hybrid.models.lc.lcp import solve_lcp
from mpcc_hybrid.models.lc.qp_layer import to_lc
from mpcc_hybrid.signals.channels import Channels

seeds = st.integers(0, 10_000)


def relu_plant():
    """x+ = 0.5 x + u - max(x - 1, 0)."""
    return mh.LCModel([[0.5]], [[1]], [[-1]], [0], [[1]], [[-1]], [[0]], [1], dt=0.1)


def random_layer(rng):
    root, F = rng.normal(size=(3, 3)), rng.normal(size=(4, 3))
    F[:, 0] = -abs(F[:, 0]) - 0.1
    p, R, G, h, W, c = (rng.normal(size=shape) for shape in (3, (3, 3), (4, 3), 4, (2, 3), 2))
    return mh.QPLayer(root @ root.T + np.eye(3), p, R, F, G, h, W, c)


@given(seeds)
def test_the_three_forms_predict_alike_on_region_borders_too(seed):
    """Whole numbers, on a grid of whole numbers, tie in most places."""
    alpha, beta = np.random.default_rng(seed).integers(-1, 2, (2, 2, 3, 4)) + 0.0
    alpha[:, :, 0], beta[:, :, 1] = [-1, 0, 1], [1, 0, -1]
    model, grid = mh.PWAModel(alpha, beta), np.array(list(product([-1, 0, 1, 0.3], repeat=3)))
    z = np.column_stack([grid, np.ones(len(grid))])
    expected = ((alpha @ z.T).max(axis=1) - (beta @ z.T).max(axis=1)).T
    np.testing.assert_allclose(mh.QPLayer.from_pwa(model).predict(grid[:, :2], grid[:, 2]), expected, atol=1e-12)
    for form in (model, to_lc(model)):
        found = [form.simulate([point[2]], x0=point[:2]).final_state for point in grid]
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("feedthrough", [False, True])
def test_lags_delay_and_scaling_carry_over(feedthrough):
    rng = np.random.default_rng(0)
    family = mh.PWA([(3, 1), (2, 2)], output_lags=2, input_lags=2, delay=1, feedthrough=feedthrough)
    inputs = replace(Channels.unscaled(["u"]), mean=np.array([40.0]), scale=np.array([5.0]))
    outputs = replace(Channels.unscaled(["a", "b"]), mean=np.array([1e3, -2.0]), scale=np.array([300, 0.01]))
    model = mh.Model(family, rng.normal(0, 0.2, equations_of(family, 1, 2).parameters), inputs, outputs, 0.5)
    lc, u, x0 = to_lc(model), rng.normal(40, 5, 30), model.scaling["x"][0]
    np.testing.assert_allclose(lc.simulate(u, x0=x0).y, model.simulate(u, x0=x0).y, rtol=1e-8)
    assert (lc.state_names, lc.feedthrough, lc.dt) == (model.state_names, model.feedthrough, 0.5)
    conditions = check_conditions(model)
    assert conditions
    assert (conditions.diagonal, list(map(len, conditions.blocks))) == (False, [3, 2, 1, 2])


@given(seeds)
def test_the_layer_agrees_with_a_qp_solver_and_with_its_lc_model(seed):
    rng = np.random.default_rng(seed)
    layer, y = random_layer(rng), rng.normal(size=3)
    z = daqp.solve(
        np.array(layer.Q), layer.p + layer.R @ y, np.array(layer.F), layer.h - layer.G @ y, primal_tol=1e-10
    )[0]
    np.testing.assert_allclose(layer.predict([y[:2]], [y[2]])[0], layer.W @ z + layer.c, atol=1e-7)
    np.testing.assert_allclose(layer.to_lc().simulate([y[2]], x0=y[:2]).final_state, layer.W @ z + layer.c, atol=1e-7)


def test_the_implicit_gradient_agrees_with_finite_differences():
    rng = np.random.default_rng(1)
    layer, (x, weights), u = random_layer(rng), rng.normal(size=(2, 40, 2)), rng.normal(size=40)
    gradient = layer.gradient(x, u, weights)
    for name in (field.name for field in fields(layer)):
        value, direction = getattr(layer, name), rng.normal(size=gradient[name].shape)
        direction = direction + direction.T if name == "Q" else direction
        up, down = (replace(layer, **{name: value + step * direction}).predict(x, u) for step in (1e-6, -1e-6))
        assert np.vdot(gradient[name], direction) == pytest.approx(np.vdot(weights, up - down) / 2e-6, rel=1e-5)


@given(seeds)
def test_lemke_solves_degenerate_semidefinite_problems(seed):
    rng = np.random.default_rng(seed)
    root, skew, on = rng.integers(-2, 3, (6, 3)), np.triu(rng.integers(-1, 2, (6, 6))), rng.random((20, 6)) < 0.5
    M = (root @ root.T + skew - skew.T).astype(float)
    q = ~on * rng.integers(0, 2, on.shape) - (on * rng.integers(0, 3, on.shape)) @ M.T
    w = solve_lcp(M, q)
    np.testing.assert_allclose(np.minimum(w, w @ M.T + q), 0, atol=1e-8)


def test_own_matrices_simulate_and_survive_a_file(tmp_path):
    relu_plant().save(tmp_path / "lc.json")
    for model in (relu_plant(), mh.load(tmp_path / "lc.json")):
        run = model.simulate([2, 2, 0], x0=[0])
        assert (run.y.ravel().tolist(), run.final_state.tolist(), model.dt) == ([0, 2, 2], [0], 0.1)
        assert model.simulate([0], history=model.dataset(run.u[:2], run.y[:2])).y.tolist() == [[2]]


@pytest.mark.parametrize(("solver", "norm"), [("ipopt", 2), ("highs", 1), pytest.param("scip", 2, marks=needs_scip)])
def test_own_matrices_go_into_an_ocp(solver, norm):
    ocp = mh.OCP(relu_plant(), horizon=3, u_bounds=(-3, 3), move_weight=0, norm=norm)
    plan = ocp.solve([0], reference=[2], solver=solver)
    assert plan.success
    np.testing.assert_allclose(plan.u.ravel(), [2, 2, 2], atol=1e-4)


def test_the_checker_finds_each_failure():
    plant = check_conditions(relu_plant())
    assert (plant.unique_successor, plant.diagonal, plant.nonzero, bool(plant)) == (True, True, False, False)
    assert check_conditions(relu_plant(), bounds=([1.5, -1], [9, 1]))
    two_answers = check_conditions(mh.LCModel([[0]], [[1]], [[1]], [0], [[-1]], [[0]], [[0]], [1]))
    assert (two_answers.unique_successor, two_answers.decomposes) == (False, False)
    coupled = check_conditions(mh.LCModel(0, 1, [[1, 0]], 0, [[1, 5], [0, 1]], [[0], [0]], [[0], [0]], [-1, -1]))
    assert (coupled.unique_successor, coupled.decomposes) == (True, False)
    layer = mh.QPLayer.from_pwa(mh.PWAModel([[[0, 1, 0], [0, 2, 0]]], [[[0, 0, 0]]]))
    assert check_conditions(layer).strictly_below
    assert check_conditions(replace(layer, p=layer.p - 1)).strictly_below is False


def test_bad_input_is_refused():
    with pytest.raises(ValueError, match=r"E_x must have shape \(1, 1\)"):
        mh.LCModel(0.5, 1, -1, 0, 1, [[1, 2]], 0, 1)
    with pytest.raises(ValueError, match="No w was found"):
        mh.LCModel(0.5, 1, 1, 0, -1, 0, 0, -1).simulate([0], x0=[0])
    with pytest.raises(ValueError, match="positive definite"):
        replace(random_layer(np.random.default_rng(0)), Q=-np.eye(3))
    with pytest.raises(ValueError, match="PWA model on measured states"):
        to_lc(mh.LinearModel([[0.5]], [[1]], [[1]], [[0]]))
