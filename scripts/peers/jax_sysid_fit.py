"""Fit one problem of bench_training.py with jax-sysid: once to warm up, and then timed from each start.

Usage: python jax_sysid_fit.py problem.json result.json
"""

import time

STARTED = time.perf_counter()

import json  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
from jax_sysid.models import LinearModel, Model  # noqa: E402

jax.config.update("jax_enable_x64", True)
ACTIVATIONS = {"atan": jnp.arctan, "tanh": jnp.tanh, "swish": jax.nn.swish}


def network_model(settings, start, u, y):
    """The model of mpcc_hybrid's RNN, and the parameters that are trained."""
    trained = [name for name in start if name not in settings["held"]]
    activation = ACTIVATIONS[settings["activation"]]

    def part(net, matrices, x, inputs, params):
        p = start | dict(zip(trained, params, strict=True))
        z, layer = jnp.concatenate([x, inputs]), 1
        while f"{net}_W{layer}" in p:
            z = p[f"{net}_W{layer}"] @ (activation(z) if layer > 1 else z) + p[f"{net}_b{layer}"]
            layer += 1
        return z + sum(p[name] @ v for name, v in zip(matrices, (x, inputs), strict=True) if name in p)

    def state(x, inputs, params):
        return part("f", "AB", x, inputs, params)

    def output(x, inputs, params):
        return part("h", "CD", x, inputs if settings["feedthrough"] else inputs[:0], params)

    model = Model(settings["states"], y.shape[1], u.shape[1], state_fcn=jax.jit(state), output_fcn=jax.jit(output))
    return model, trained


def fitted(problem, start):
    u, y, start = np.array(problem["u"]), np.array(problem["y"]), {k: np.array(v) for k, v in start.items()}
    if problem["activation"]:
        model, names = network_model(problem, start, u, y)
    else:
        model, names = LinearModel(problem["states"], y.shape[1], u.shape[1]), "ABC"
    model.loss(rho_x0=problem["ridge"], rho_th=problem["ridge"])
    model.optimization(adam_epochs=problem["adam"], lbfgs_epochs=problem["lbfgs"], iprint=-1)
    model.init(params=[start[name] for name in names])
    wall, cpu = time.perf_counter(), time.process_time()
    model.fit(y, u)
    times = {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
    times["since import"] = time.perf_counter() - STARTED
    x0 = np.asarray(model.x0).ravel()
    parameters = {name: np.asarray(value).tolist() for name, value in zip(names, model.params, strict=True)}
    loss = np.sum((np.asarray(model.predict(x0, u)[0]) - y) ** 2) / len(y)
    return times | {"loss": loss, "x0": x0.tolist(), "parameters": parameters}


def main(problem_path, result_path):
    problem = json.loads(Path(problem_path).read_text())
    starts = problem["starts"]
    Path(result_path).write_text(json.dumps([fitted(problem, start) for start in (starts[0], *starts)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
