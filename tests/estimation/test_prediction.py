import control
import families
import numpy as np
import pytest

import mpcc_hybrid as mh


def test_the_filter_settles_on_python_controls_gain():
    rng = np.random.default_rng(0)
    A, B, C = np.array([[0.9, 0.2, 0], [0, 0.7, 0.1], [0.1, 0, 1.0]]), rng.normal(size=(3, 1)), rng.normal(size=(2, 3))
    Q, R = np.diag([0.1, 0.2, 0.05]), [0.3, 0.1]
    u, y = rng.normal(size=(400, 1)), rng.normal(size=(400, 2))
    gain, x, expected = control.dlqe(A, np.eye(3), C, Q, np.diag(R))[0], np.zeros(3), []
    for k in range(400):
        expected.append(C @ x)
        x = A @ x + B @ u[k] + gain @ (y[k] - C @ x)
    found = mh.predict(mh.LinearModel(A, B, C), mh.Dataset(u, y), noise=mh.Kalman(Q, R)).predicted
    np.testing.assert_allclose(found[-100:], expected[-100:], atol=1e-9)


@pytest.mark.parametrize("name", families.NAMES)
@pytest.mark.parametrize("feedthrough", [False, True])
def test_a_prediction_uses_the_outputs_up_to_its_origin_and_no_later(name, feedthrough):
    model = families.model(name, 1, feedthrough)
    data = families.data(model, 120)
    exact = mh.predict(model, data, steps=3, warmup=40)
    assert exact.bfr > 0.999
    assert len(exact.data) == 120 - 42
    changed = mh.predict(model, model.dataset(data.u, data.y + 0.5 * (np.arange(120) >= 80)[:, None]), 3, 40)
    assert np.flatnonzero(changed.predicted != exact.predicted)[0] + 42 == 80 + 3


def test_bad_input():
    model, data = mh.LinearModel(0.5, 1, 1), mh.Dataset(range(20), range(20))
    with pytest.raises(ValueError, match="Too few samples"):
        mh.predict(model, data, steps=30)
    with pytest.raises(ValueError, match="positive semidefinite"):
        mh.predict(model, data, noise=mh.Kalman(process=-1))
