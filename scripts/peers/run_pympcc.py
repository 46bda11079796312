"""pympcc with its defaults on MacMPEC problems: run_pympcc.py FOLDER OUTPUT NAME...

It gets exact sparse first derivatives. Only `pympcc.solve` is timed, not the making of those derivatives.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import casadi as ca
import numpy as np
import pympcc


def numeric(x, expression):
    function = ca.Function("f", [x], [expression])
    buffer, run = function.buffer()
    argument, result = np.zeros(x.numel()), np.zeros(expression.nnz())
    buffer.set_arg(0, argument.data)
    buffer.set_res(0, result.data)

    def evaluate(values, _keep=buffer):
        argument[:] = values
        run()
        return result.copy()

    return evaluate


def build(macmpec, name):
    data = macmpec.read(name)
    size = len(data["x0"])
    x = ca.SX.sym("x", size)
    f, g, forces, bodies = macmpec.evaluate(data, ca.vertsplit(x), ca.exp, ca.sqrt, ca.fabs)
    equalities, inequalities, G, H = [], [], [], []
    for row, low, high in zip(g, data["lbg"], data["ubg"], strict=True):
        if low is not None and low == high:
            equalities.append(row - low)
        else:
            inequalities += ([] if low is None else [low - row]) + ([] if high is None else [row - high])
    for force, body, low, high in zip(forces, bodies, data["lbH"], data["ubH"], strict=True):
        if low is not None and high is not None:
            x = ca.vertcat(x, w := ca.SX.sym("w"))
            G, H = [*G, body - low, high - body], [*H, force + w, w]
        else:
            G.append(body - low if high is None else high - body)
            H.append(force if high is None else -force)
    extra = x.numel() - size
    value = numeric(x, ca.densify(ca.SX(f)))
    fields = {"objective": lambda point: value(point)[0], "gradient": numeric(x, ca.densify(ca.gradient(ca.SX(f), x)))}
    for key, rows in {"comp_G": G, "comp_H": H, "eq": equalities, "ineq": inequalities}.items():
        if rows:
            column = ca.densify(ca.SX(ca.vertcat(*rows)))
            jacobian = ca.jacobian(column, x)
            fields[key if key.startswith("comp") else f"{key}_constraints"] = numeric(x, column)
            fields[f"{key}_jacobian"] = numeric(x, jacobian)
            fields[f"{key}_jacobian_sparsity"] = tuple(map(np.array, jacobian.sparsity().get_triplet()))
    lower = np.array([-np.inf if bound is None else bound for bound in data["lbx"]] + [-np.inf] * extra)
    upper = np.array([np.inf if bound is None else bound for bound in data["ubx"]] + [np.inf] * extra)
    counts = {"n": x.numel(), "n_comp": len(G), "n_eq": len(equalities), "n_ineq": len(inequalities)}
    return pympcc.MPCCProblem(x0=np.array(data["x0"] + [0.0] * extra), xl=lower, xu=upper, **counts, **fields), size


def main(folder, output, *names):
    sys.path.insert(0, folder)
    import load_macmpec

    warnings.simplefilter("ignore")
    results = {}
    for name in names:
        began = time.process_time()
        try:
            problem, size = build(load_macmpec, name)
            began = time.process_time()
            result = pympcc.solve(problem)
            results[name] = {"success": bool(result.success), "x": result.x[:size].tolist()}
        except Exception as error:
            results[name] = {"success": False, "x": None, "error": repr(error)}
        results[name]["time"] = time.process_time() - began
    Path(output).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
