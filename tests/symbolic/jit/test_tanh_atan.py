import numpy as np
import pytest

import mpcc_hybrid as mh


@pytest.mark.parametrize("function", [np.tanh, np.arctan])
def test_inlined_functions_match_numpy_over_the_whole_range(function):
    sizes = np.concatenate([np.geomspace(1e-300, 1e300, 2000), np.linspace(0, 25, 20_000)])
    u = np.append(sizes, -sizes)
    model = mh.GreyBox(lambda x, u, p: (x, function(u)), 1, 1, {}).model()
    np.testing.assert_allclose(model.simulate(u, x0=[0]).y[:, 0], function(u), rtol=2e-15, atol=0)


@pytest.mark.parametrize("function", [np.tanh, np.arctan])
def test_inlined_functions_take_infinity_and_pass_nan_on(function):
    model = mh.GreyBox(lambda x, u, p: (x, function(u / x)), 1, 1, {}).model()
    np.testing.assert_array_equal(model.simulate([1, -1, 0], x0=[0]).y[:, 0], function([np.inf, -np.inf, np.nan]))
