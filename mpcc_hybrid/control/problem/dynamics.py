"""A model as the controller sees it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import casadi as ca
import numpy as np

from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.modes import has_jumps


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
        self.u_mean = model.inputs.mean[self.moved]
        self.fitted = bool(np.isfinite(model.outputs.low).all())
        self.order = np.argsort(self.moved + self.measured)

    @cached_property
    def has_jumps(self) -> bool:
        model = self.model
        return isinstance(model, Model) and not model.family.linear and has_jumps(model.parametric.graph)

    def joined(self, u: Sequence[Any] | Array, v: Sequence[Any] | Array) -> list[Any]:
        """The model's inputs, in its order."""
        both = [*u, *v]
        return [both[k] for k in self.order]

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

    def typical_point(self) -> list[Array]:
        """[x, the model's inputs]: their means in training, or else zero."""
        model = self.model
        return [model.typical_state if isinstance(model, Model) else np.zeros(self.n), model.inputs.mean]

    def state_spread(self) -> Array:
        """The standard deviation of each state of a fitted model."""
        model = self.model
        if not isinstance(model, Model):
            return model.outputs.scale if model.state_names == model.output_names else np.ones(self.n)
        spread = np.sqrt(np.diag(model.statistics.state_covariance)) if model.statistics else np.ones(self.n)
        return np.where(spread > 1e-9 * spread.max(), spread, spread.max() or 1.0) * model.scaling["x"][1]

    def linearisations(self) -> Iterator[list[Array]]:
        """[A, B, C, D] at the typical point, and then one sample later under inputs that are ever farther from it."""
        x, mean = self.typical_point()
        yield self.slopes(x, mean)
        for size in (1.0, -1.0, 2.0, -2.0, 10.0, -10.0, 1e3, -1e3, 1e6, -1e6):
            u = mean + size * self.model.inputs.scale
            yield self.slopes(self.model.simulate([u], x0=x).final_state, u)

    def slopes(self, x: Array, u: Array) -> list[Array]:
        """[A, B, C, D] at this state and these inputs of the model."""
        model = self.model
        if isinstance(model, Model):
            slopes = [part.full() for part in model.parametric.slopes(x, u, model.numbers)]
        else:  # An LC model is piecewise affine and has no graph, so central differences do.
            point, steps = np.append(x, u), 1e-5 * np.diag(np.append(np.ones(self.n), model.inputs.scale))
            runs = [model.simulate([at[self.n :]], x0=at[: self.n]) for at in (*(point + steps), *(point - steps))]
            ahead, behind = np.split(np.array([np.append(run.final_state, run.y) for run in runs]), 2)
            rows = np.vsplit((ahead - behind).T / (2 * np.diag(steps)), [self.n])
            slopes = [part for row in rows for part in np.hsplit(row, [self.n])]
        return [np.nan_to_num(part, posinf=0.0, neginf=0.0) for part in slopes]

    def check_reach(self, horizon: int) -> None:
        """Refuse a model whose inputs cannot show within the horizon."""
        lag = self.first_effect()
        if lag is None:
            raise ValueError(f"In this model the inputs {list(self.input_names)} have no effect on any output.")
        if lag > horizon:
            raise ValueError(f"An input first shows in the outputs after {lag} samples, but the horizon is {horizon}.")

    def first_effect(self) -> int | None:
        """After how many samples a move can first show in an output. None if it never can."""
        graph = self.model.parametric.graph
        A, B, C, D = (np.array(ca.DM(graph.jac_sparsity(i, j), 1)) > 0 for i in (0, 1) for j in (0, 1))
        B, D = B[:, self.moved], D[:, self.moved]
        if D.any():
            return 0
        reached = B.any(axis=1)
        for samples in range(1, self.n + 1):
            if (C @ reached).any():
                return samples
            reached = A @ reached
        return None
