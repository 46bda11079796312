"""Fit one problem of bench_training.py with jax-sysid, twice, and write the times and the final objective.

Usage: python jax_sysid_fit.py problem.npz result.json
"""

import time

STARTED = time.perf_counter()

import json  # noqa: E402
import sys  # noqa: E402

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
    return model, [start[name] for name in trained]


def main(problem_path, result_path):
    problem = dict(np.load(problem_path))
    settings, u, y = json.loads(str(problem.pop("settings"))), problem.pop("u"), problem.pop("y")
    if settings["activation"]:
        model, params = network_model(settings, problem, u, y)
    else:
        model, params = LinearModel(settings["states"], y.shape[1], u.shape[1]), [problem[name] for name in "ABC"]
    model.loss(rho_x0=settings["ridge"], rho_th=settings["ridge"])
    model.optimization(adam_epochs=settings["adam"], lbfgs_epochs=settings["lbfgs"], iprint=-1)
    result = {}
    for which in ("first", "second"):
        model.init(params=params)
        begun = time.perf_counter()
        model.fit(y, u)
        result[which] = time.perf_counter() - (STARTED if which == "first" else begun)
    x0 = np.asarray(model.x0).ravel()
    error = np.asarray(model.predict(x0, u)[0]) - y
    size = sum(float(np.sum(np.square(array))) for array in (*model.params, x0))
    result |= {"objective": np.sum(error**2) / len(y) + settings["ridge"] * size, "reported": float(model.Jopt)}
    with open(result_path, "w") as file:
        json.dump(result, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
