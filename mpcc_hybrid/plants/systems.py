"""Reconstructions of the simulated systems in Fabiani, Stellato, Masti and Goulart (arXiv 2404.01814)."""

from collections.abc import Callable
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.plants.plant import Plant
from mpcc_hybrid.signals.arrays import Array, as_count

SIGMA2_LOG = Path(__file__).with_name("sigma2.csv")
"""A log of `sigma2`, with the columns time, u, x1 and x2."""


def clip(seed: int = 0, *, states: int = 4) -> Plant:
    """x+ = A x + B u + W_A clip(W_B x, 0, 2), with 2 inputs. Each seed draws another system.

    The matrices are drawn until every mode has a spectral radius under 0.98, which limits the states to 6.
    """
    rng, n = np.random.default_rng(seed), as_count(states, "states")
    if n > 6:
        raise ValueError(f"Hardly any draw with more than 6 states is stable, and states is {n}.")
    modes = np.array(list(product((0.0, 1.0), repeat=n)))[:, :, None]
    while True:
        a, b = rng.uniform(0, 1 / 3, (n, n)), rng.uniform(0, 1, (n, 2))
        w_a, w_b = rng.normal(0, 0.5, (2, n, n))
        if np.abs(np.linalg.eigvals(a + w_a @ (modes * w_b))).max() < 0.98:
            break

    def dynamics(x: Array, u: Array) -> Array:
        return a @ x + b @ u + w_a @ (w_b @ x).clip(0, 2)

    return Plant("clip", dynamics, _uniform([-2, -2], [2, 2]), (0.0,) * n, ("u1", "u2"))


def b_pwa() -> Plant:
    """x+ = A x + B u + c + max(F x + G u + h, 0), with 2 states and 2 inputs."""
    affine = np.array([[-0.83, 0.20, -0.34, 0.45, 0.20], [0.30, -0.52, -0.30, 0.24, 0.15]])
    hinge = np.array([[0.20, -0.90, 0.42, 0.20, 0.40], [0.10, -0.42, 0.50, 0.64, 0.30]])

    def dynamics(x: Array, u: Array) -> Array:
        z = np.concatenate([x, u, [1.0]])
        return affine @ z + np.maximum(hinge @ z, 0)

    return Plant("B-PWA", dynamics, _uniform([-1, -1], [1, 1]), (0.0, 0.0), ("u1", "u2"))


def b_lpv() -> Plant:
    """x+ = A(p) x + B(p) u, with 2 states. The inputs are u1, u2 and the scheduling variables p1, p2."""

    def dynamics(x: Array, u: Array) -> Array:
        p1, p2 = u[2:]
        a = [[min(max(0.4 * (p1 + p2), -0.3), 0.3), 0.5 * (abs(p1) + abs(p2))], [p1 - p2, -0.5 * np.sign(p1)]]
        b = [[3 * p1 + p2, min(0.5, 2 * (p1**2 + p2**2))], [2 * np.sin(p1 - p2), 0]]
        return np.array(a) @ x + np.array(b) @ u[:2]

    excitation = _uniform([-0.5, -0.5, -1, -1], [0.5, 0.5, 1, 1])
    return Plant("B-LPV", dynamics, excitation, (0.0, 0.0), ("u1", "u2", "p1", "p2"))


def queueing_network() -> Plant:
    """dx/dt = (P' - I)(mu * min(x, s)): 1,000 clients at three stations. The inputs are the rates mu2 and mu3."""
    from scipy.integrate import odeint

    balance = np.array([[0, 0.5, 0.5], [1, 0, 0], [1, 0, 0]]).T - np.eye(3)
    servers, dt = np.array([1000.0, 11.0, 11.0]), 5.0

    def dynamics(x: Array, u: Array) -> Array:
        flows = balance * [30.0, *u]
        return odeint(lambda queues, _: flows @ np.minimum(queues, servers), x, [0, dt], mxstep=10_000)[1]

    return Plant("QN", dynamics, _uniform([10, 10], [100, 100]), (40.0, 480.0, 480.0), ("mu2", "mu3"), dt)


def sigma2() -> Plant:
    """Masti and Bemporad's two tanks in series. The pump u fills x1, which drains into x2."""

    def dynamics(x: Array, u: Array) -> Array:
        upper, lower = np.sqrt(np.maximum(x, 0))
        change = [0.4 * u[0] * abs(u[0]) - 0.5 * upper, 0.2 * upper - 0.3 * lower]
        return np.maximum(x + change, 0)

    def excitation(rng: np.random.Generator, samples: int) -> Array:
        return rng.normal(1, 1, (samples // 5 + 1, 1)).repeat(5, axis=0)[:samples]

    return Plant("Sigma_2", dynamics, excitation, (1.0, 1.0), ("u",), output_noise=0.02, input_noise=0.02)


def _uniform(low: ArrayLike, high: ArrayLike) -> Callable[[np.random.Generator, int], Array]:
    return lambda rng, samples: rng.uniform(np.array(low), np.array(high), (samples, np.size(low)))
