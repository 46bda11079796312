"""A model as the controller sees it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.estimation.operating_point import slopes_at_typical_state
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array


class Dynamics:
    """x+ = f(x, u, v) + dx, y = h(x, u, v) + dy.

    The model's inputs are split into those that the controller moves (u) and measured disturbances (v). The
    offset [dx, dy] is the observer's estimate of what the model misses.
    """

    def __init__(self, model: Any, disturbances: Sequence[int]) -> None:
        self.model = model
        self.measured = list(disturbances)
        self.moved = [j for j in range(len(model.inputs)) if j not in self.measured]
        if not self.moved:
            raise ValueError("Every input is a measured disturbance, so the controller has none to move.")
        self.input_names = tuple(model.inputs.names[j] for j in self.moved)
        self.disturbance_names = tuple(model.inputs.names[j] for j in self.measured)
        self.output_names: tuple[str, ...] = model.outputs.names
        self.n, self.m, self.p = len(model.state_names), len(self.moved), len(model.outputs)
        self.u_mean, self.u_scale = model.inputs.mean[self.moved], model.inputs.scale[self.moved]
        self.fitted = bool(np.isfinite(model.outputs.low).all())
        self.order = np.argsort(self.moved + self.measured)

    def joined(self, u: Sequence[Any] | Array, v: Sequence[Any] | Array) -> list[Any]:
        """The model's inputs, in its order."""
        both = [*u, *v]
        return [both[k] for k in self.order]

    @cached_property
    def graph(self) -> ca.Function:
        """(x, u, v, offset) -> (x+, y)."""
        sizes = {"x": self.n, "u": self.m, "v": len(self.measured), "offset": self.n + self.p}
        x, u, v, offset = symbols = [ca.SX.sym(name, size) for name, size in sizes.items()]
        following, y = self.model.graph(x, ca.vertcat(*self.joined(ca.vertsplit(u), ca.vertsplit(v))))
        return ca.Function("dynamics", symbols, [following + offset[: self.n], y + offset[self.n :]])

    def replay(self, x0: Array, u: Array, v: Array, offset: Array) -> tuple[Array, Array]:
        """x[0..T] and y[0..T] by the model's own simulator, NaN once it has diverged. y[T] holds the last input."""
        horizon = len(u)
        x, y = np.full((horizon + 2, self.n), np.nan), np.full((horizon + 1, self.p), np.nan)
        x[0] = x0
        for t in range(horizon + 1):
            if np.isfinite(x[t]).all():
                held = min(t, horizon - 1)
                run = self.model.simulate([self.joined(u[held], v[held])], x0=x[t])
                x[t + 1], y[t] = run.final_state + offset[: self.n], run.y[0] + offset[self.n :]
        return x[:-1], y

    def sizes(self, u_size: Array, horizon: int) -> tuple[Array, Array]:
        """The typical sizes of x and y: those in training, or else how far inputs of this size move them."""
        model = self.model
        if not isinstance(model, Model):
            return np.ones(self.n), np.ones(self.p)
        if model.statistics is not None:
            x_size, y_size = (
                np.sqrt(np.diag(model.statistics.state_covariance)) * model.scaling["x"][1],
                model.outputs.scale,
            )
        elif self.fitted:
            x_size, y_size = model.scaling["x"][1], model.outputs.scale
        else:
            A, B, C, D = slopes_at_typical_state(model)
            A = A / max(1.0, np.abs(np.linalg.eigvals(A)).max())
            moved = [B[:, self.moved] * u_size]
            for _ in range(min(horizon, 100)):
                moved.append(A @ moved[-1])
            x_size = np.linalg.norm(np.hstack(moved), axis=1)
            y_size = np.linalg.norm(np.hstack([C @ np.hstack(moved), D[:, self.moved] * u_size]), axis=1)
        return _positive(x_size), _positive(y_size)

    def first_effect(self) -> int | None:
        """After how many samples a move can first show in an output. None if it never can."""
        A, B, C, D = (np.array(ca.DM(self.graph.jac_sparsity(i, j), 1)) > 0 for i in (0, 1) for j in (0, 1))
        if D.any():
            return 0
        reached = B.any(axis=1)
        for samples in range(1, self.n + 1):
            if (C @ reached).any():
                return samples
            reached = A @ reached
        return None


def _positive(sizes: Array) -> Array:
    return np.where(sizes > 1e-9 * sizes.max(), sizes, sizes.max() or 1.0)
