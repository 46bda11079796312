"""A model in Pyomo, in CasADi and in C, against its simulator."""

import ctypes

import c_tools
import families
import numpy as np
import pyomo.environ as pyo
import pytest

import mpcc_hybrid as mh

every_family = pytest.mark.parametrize("name", families.NAMES)


def compiled(model, folder):
    (folder / "plant.c").write_text(mh.to_c(model, "plant"), encoding="ascii")
    return c_tools.library(folder / "plant.c", "-O2")


def run_c(library, model, x0, u):
    """The outputs, with the state updated in place."""
    x, y = np.array(x0, dtype=float), np.zeros((len(u), len(model.outputs)))
    for row, out in zip(np.array(u, dtype=float), y, strict=True):
        library.plant_step(*(array.ctypes.data_as(ctypes.c_void_p) for array in (x, row, x, out)))
    return y


@every_family
def test_c_and_casadi_equal_the_simulator(name, tmp_path):
    model = families.model(name, 2, True)
    u, x0 = families.inputs(50, 2), model.to_outer("x", model.statistics.state_mean)
    expected = model.simulate(u, x0=x0).y
    np.testing.assert_allclose(run_c(compiled(model, tmp_path), model, x0, u), expected, rtol=0, atol=1e-9)
    np.testing.assert_allclose(mh.to_casadi(model).mapaccum(50)(x0, u.T)[1].full().T, expected, rtol=0, atol=1e-9)


def test_c_on_region_borders_and_with_awkward_names(tmp_path):
    names = {"input_names": ['"; */ ??/\\\n'], "output_names": ["°C %s"]}
    model = mh.PWAModel([[[0.5, 1, 0], [0.5, 2, 0], [1, 0, 0]]], [[[0, 1, -1], [0, 0, 0]]], **names)
    library = compiled(model, tmp_path)
    for x0, u in [(0, 0), (2, 1), (-2, -1), (4, 1), (-0.0, 5e-324)]:
        assert run_c(library, model, [x0], [[u]] * 3) == pytest.approx(model.simulate([u] * 3, x0=[x0]).y, abs=1e-12)
    assert np.isnan(run_c(library, model, [0], [[np.nan], [0]])[1])
    for kind, (text,) in names.items():
        assert ctypes.c_char_p.in_dll(library, f"plant_{kind}").value.decode() == text
    with pytest.raises(ValueError, match="C identifier"):
        mh.to_c(model, "f(); g")


def test_names_are_those_of_c_under_a_cpp_compiler(tmp_path):
    (tmp_path / "plant.cpp").write_text(mh.to_c(families.model("pwa"), "plant"), encoding="ascii")
    c_tools.run("c++", "-Wall", "-Werror", "-shared", "-fPIC", "plant.cpp", "-o", "plant.so", folder=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "plant.so"))
    assert library.plant_step
    assert ctypes.c_double.in_dll(library, "plant_dt").value == families.DT


@every_family
def test_the_pyomo_block_solves_to_the_simulation(name):
    model = families.model(name, 1, True)
    u, x0 = families.inputs(4), model.to_outer("x", model.statistics.state_mean)
    m = pyo.ConcreteModel()
    m.plant = mh.to_pyomo(model, steps=4)
    for i, value in enumerate(x0):
        m.plant.x[0, i].fix(value)
    for t in range(4):
        m.plant.u[t, 0].fix(u[t, 0])
    assert mh.solve(m).success
    assert [m.plant.y[t, 0].value for t in range(4)] == pytest.approx(model.simulate(u, x0=x0).y[:, 0], abs=1e-5)
