"""The steady state of a model and its static gains there, in the units of its equations.

In a steady state all past inputs equal u, so a point is z = [the states other than past inputs, u].
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from mpcc_hybrid.models.family import Equations
from mpcc_hybrid.signals.arrays import Array

_NEAR_ONE = 1e-9  # a pole this close to 1 is an integrator


class Sizes(NamedTuple):
    """The typical sizes of a model's states, inputs and outputs."""

    x: Array
    u: Array
    y: Array


def whole_state(equations: Equations, z: Array) -> Array:
    """The state at the point, with its past inputs."""
    return z[_entries(equations)]


@np.errstate(over="ignore", invalid="ignore")
def find_rest(equations: Equations, theta: Array, z: Array, free: Sequence[int], y: Array, sizes: Sizes) -> Array:
    """Least squares on x = f(x, u) and y = h(x, u), by minimum-norm Gauss-Newton steps from z in its `free` entries.

    An output of NaN may be anything.
    """
    n, free = equations.moving, list(free)
    target, size = np.append(np.zeros(n), y), np.append(sizes.x[:n], sizes.u)[free]
    weight = ~np.isnan(target) / np.append(sizes.x[:n], sizes.y)

    def linearised(at: Array) -> tuple[Array, Array]:
        values, slopes = _steady(equations, theta, at)
        return np.where(weight > 0, weight * (values - target), 0.0), weight[:, None] * slopes[:, free] * size

    (residual, slopes), length = linearised(z), 1.0
    enough = 1e-12 * min(1.0, float(np.linalg.norm(residual)))
    for _ in range(40):
        if not enough < np.linalg.norm(residual) < np.inf or length < 1e-3:
            break
        trial = z.copy()
        trial[free] -= length * size * np.linalg.lstsq(slopes, residual, rcond=1e-9)[0]
        there = linearised(trial)
        if np.linalg.norm(there[0]) < (1 - 1e-4) * np.linalg.norm(residual):
            z, (residual, slopes), length = trial, there, 1.0
        else:
            length /= 4
    return z


def gains_at(equations: Equations, theta: Array, z: Array) -> tuple[Array, NDArray[np.bool_]]:
    """The static gains, (outputs, inputs), and which pairs integrate. Those have their slope per sample."""
    n, slopes = equations.moving, slopes_at(equations, theta, z)
    A, B, C, D = slopes[:n, :n], slopes[:n, n:], slopes[n:, :n], slopes[n:, n:]
    near, far = (D + C @ np.linalg.solve(k * _NEAR_ONE * np.eye(n) - A, B) for k in (1, 2))
    integrates = np.abs(near) > 1.5 * np.abs(far) + 1e-6 * np.abs(near).max()
    return np.where(integrates, 2 * _NEAR_ONE * (near - far), 2 * near - far), integrates


def slopes_at(equations: Equations, theta: Array, z: Array) -> Array:
    """The Jacobian of [f - x, h] by z."""
    return _steady(equations, theta, z)[1]


def _steady(equations: Equations, theta: Array, z: Array) -> tuple[Array, Array]:
    """[f - x, h] and its Jacobian by z."""
    values, slopes = (matrix.full() for matrix in _function(equations)(z, theta))
    return values[:, 0], np.nan_to_num(slopes, posinf=0.0, neginf=0.0)


@lru_cache(maxsize=64)
def _function(equations: Equations) -> ca.Function:
    n, theta = equations.moving, equations.graph.sx_in(2)
    z = ca.SX.sym("z", n + equations.inputs)
    following, y = equations.differentiable(z[_entries(equations), 0], z[n:], theta)
    values = ca.vertcat(following[:n, 0] - z[:n, 0], y)
    return ca.Function("rest", [z, theta], [values, ca.jacobian(values, z)])


def _entries(equations: Equations) -> list[int]:
    n = equations.moving
    return [*range(n), *(n + sample.channel for sample in equations.layout[n:])]  # type: ignore[union-attr]
