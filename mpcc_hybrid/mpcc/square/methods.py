"""Three Newton methods for a square problem, from the fastest to the most robust."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.problem.instance import Instance, Point, generic_vector
from mpcc_hybrid.mpcc.problem.scaling import linearised
from mpcc_hybrid.mpcc.square.system import Solve, System
from mpcc_hybrid.signals.arrays import Array

TOLERANCE = 1e-11
_PATIENCE = 10  # iterations in which the residual must halve
_SINGULAR = 1e10
_HALVINGS = 25
_OFF_THE_BOUND = 1e-9
_PROXIMAL = 1e-9
_END_OF_PATH = 1e-9
_CORRECTORS = 3
_ONE_WAY_STEPS = 60  # Past this many steps that only release bounds, an interior-point run is faster.


class Methods:
    """The methods on one instance. `box` holds the bounds on x, and `iterations` counts those of all methods."""

    def __init__(self, system: System, instance: Instance, budget: Budget, *, verbose: bool) -> None:
        self._system, self._instance, self._budget, self._verbose = system, instance, budget, verbose
        self._G, self._H = instance.functions.G, instance.functions.H
        self._g = np.arange(len(instance.problem.rows))
        self.box, self.iterations = instance.box(instance.upper), 0

    def _goes_on(self, method: str, history: list[float], patience: int = _PATIENCE) -> bool:
        """Whether to take another iteration, which is then counted: the residual must still be falling."""
        stalled = len(history) > patience and min(history[-patience:]) >= 0.5 * min(history[:-patience])
        if stalled or not np.isfinite(history[-1]) or self._budget.spent():
            return False
        self.iterations += 1
        if self._verbose:
            print(f"{self.iterations:4d}  {method:14}  residual {history[-1]:.2e}")
        return True

    def active_set(self, x: Array, one_way_steps: float = _ONE_WAY_STEPS) -> Point | None:
        """Full Newton steps on min(G, H) = 0. None unless they end at a solution that is unique nearby.

        It needs no scaling: the steps do not depend on the units, and each row is judged against its own terms.
        """
        instance, G, H = self._instance, self._G, self._H
        rows, columns = instance.functions.entries
        linear, before = not instance.functions.nonlinear.any(), np.zeros(len(G), bool)
        seen: set[int] = set()
        history: list[float] = []
        bounding = self._system.bounding
        x, solve = instance.point(np.clip(x, *self.box)).x, None
        while True:
            (f, c), (slopes, lower, _) = instance.values(x), linearised(instance, x)
            pivots, excess = self._system.pivots(slopes), c - instance.lower
            G_less = excess[G] / pivots[G] - excess[H] / pivots[H]
            branch = np.where(G_less == 0, ~bounding, G_less < 0)
            held = np.append(self._g, np.where(branch, G, H))
            terms = np.bincount(rows, np.nan_to_num(abs(slopes * x[columns]), posinf=0.0), len(c)) + abs(lower)
            errors = np.where(excess == 0, 0.0, excess / terms)
            error = max(abs(errors[held]).max(initial=0.0), -errors.min(initial=0.0))
            if error <= TOLERANCE and np.isfinite(c).all():
                inside = np.clip(x, *instance.columns)
                if (abs(inside - x) > TOLERANCE * abs(x)).any() or (
                    solve and self._is_singular(solve, slopes, held, terms)
                ):
                    return None
                return Point(inside, f, c, error, error)
            if linear and not seen and self.is_cold(c):  # Start with all bounds released: adding them is faster.
                held = np.append(self._g, np.where(branch := ~bounding, G, H))
            # A linear problem that only releases bounds is converging, however slowly its residual falls.
            if linear and history and len(seen) < one_way_steps and not ((branch == bounding) & ~before).any():
                history.clear()
            before = branch == bounding
            history.append(float(np.linalg.norm((excess / pivots)[held])))
            if (linear and hash(branch.tobytes()) in seen) or not self._goes_on("active set", history):
                return None
            seen.add(hash(branch.tobytes()))
            try:
                solve = self._system.factor(slopes, 1.0 * branch, 1.0 * ~branch)
                x = solve(lower[held])
            except np.linalg.LinAlgError:
                return None

    def is_cold(self, c: Array) -> bool:
        """Whether a start with these rows is a cold one: every paired variable is on its bound."""
        bounds = np.where(self._system.bounding, self._G, self._H)[self._system.paired]
        return len(bounds) > 0 and not c[bounds].any()

    def _is_singular(self, solve: Solve, slopes: Array, held: np.ndarray, terms: Array) -> bool:
        """Whether the Jacobian is singular, which rounding can hide. It then amplifies a generic right-hand side."""
        (rows, columns), probe = self._instance.functions.entries, terms[held] * generic_vector(len(held))
        try:
            response = np.bincount(rows, abs(slopes * solve(probe)[columns]), len(terms))[held]
        except np.linalg.LinAlgError:
            return True
        return bool(np.nanmax(response) > _SINGULAR * abs(probe).max())

    def _residual(self, x: Array) -> tuple[Array, Array]:
        """The equations, with Fischer and Burmeister's function for each pair, and the rows."""
        c = self._instance.values(x)[1]
        G, H = c[self._G], c[self._H]
        length = np.hypot(G, H)
        pairs = np.where(G + H > 0, 2 * G * H / (G + H + length), G + H - length)  # the same, without cancellation
        return np.append((c - self._instance.lower)[self._g], pairs), c

    def inside(self, x: Array, push: float) -> Array:
        """x at least `push` inside its box, or a quarter of its width."""
        low, high = self.box
        margin = np.minimum(push, (high - low) / 4)
        return np.clip(x, low + margin, high - margin)

    def semismooth(self, x: Array, patience: int = _PATIENCE) -> Array:
        """Newton steps on the Fischer-Burmeister equations, with a line search that is projected on the box.

        Where a step is not defined or fails, Levenberg and Marquardt's is taken. That is the shortest, and so it ends
        near the start if there are many solutions.
        """
        instance, system = self._instance, self._system
        x = np.clip(x, *self.box)
        if not np.isfinite(self._residual(x)[0]).all():
            x = self.inside(x, 1e-2)
        history: list[float] = []
        residual, c = self._residual(x)
        # Near a set of solutions the Jacobian is barely regular, and its steps slide along that set.
        nearest = np.where(c[self._G] <= c[self._H], 1.0, 0.0)
        singular = not self.is_cold(c) and self._regular(instance.slopes(x), nearest, 1 - nearest) is None
        while not (norm := float(np.linalg.norm(residual))) <= TOLERANCE:
            history.append(norm)
            if not self._goes_on("semismooth", history, patience):
                break
            slopes = instance.slopes(x)
            if not np.isfinite(slopes).all():  # as that of a root, on the bound
                slopes = instance.slopes(self.inside(x, _OFF_THE_BOUND))
            G, H = c[self._G], c[self._H]
            length = np.hypot(G, H)
            a, b = (1 - np.where(length > 0, side / length, 0.5**0.5) for side in (G, H))
            found = None
            singular = singular or (solve := self._regular(slopes, a, b)) is None
            if not singular and solve:
                with suppress(np.linalg.LinAlgError):
                    found = self._search(x, solve(-residual), norm, 8)
            if found is None:
                damping = float(np.clip(abs(residual).max(), 1e-6, 0.1))
                found = self._search(x, system.least_squares(slopes, a, b, -residual, damping), norm)
            if found is None:
                break
            x, residual, c = found
        return x

    def _regular(self, slopes: Array, a: Array, b: Array) -> Solve | None:
        """The factors of a scaled Jacobian, unless it is singular or nearly so."""
        with suppress(np.linalg.LinAlgError):
            solve = self._system.factor(slopes, a, b)
            if abs(solve(generic_vector(len(self.box[0])))).max() <= 1 / _PROXIMAL:
                return solve
        return None

    def _search(
        self, x: Array, step: Array, norm: float, halvings: int = _HALVINGS
    ) -> tuple[Array, Array, Array] | None:
        for length in 0.5 ** np.arange(halvings):
            trial = np.clip(x + length * step, *self.box)
            residual, c = self._residual(trial)
            if np.linalg.norm(residual) < (1 - 1e-4 * length) * norm:
                return trial, residual, c
        return None

    def interior(self, x: Array, *, own_products: bool = False) -> Array:
        """Mehrotra's predictor and corrector on G = s, H = t, s t = mu, which degenerate problems do not slow down.

        With `own_products`, all G share one scale factor and so do all H. A problem whose products G H are energies or
        sums of money is often monotone in the model's units, and scaling each row on its own can destroy that.
        """
        instance, G, H = self._instance, self._G, self._H
        if own_products:
            sizes = instance.scales.c.copy()
            sizes[G], sizes[H] = sizes[G].max(), sizes[H].max()
            instance = instance.scaled(replace(instance.scales, c=sizes))
        x = self.inside(x, 1.0)
        c, simple = instance.values(x)[1], instance.functions.simple
        s, t = (np.where(simple[side] & (c[side] > 0), c[side], np.maximum(abs(c[side]), 1.0)) for side in (G, H))
        history: list[float] = []

        def residuals(c: Array, s: Array, t: Array) -> list[Array]:
            return [(c - instance.lower)[self._g], c[G] - s, c[H] - t]

        while True:
            rest, mu = residuals(c, s, t), float(s @ t) / len(s)
            infeasibility = abs(np.concatenate(rest)).max()
            history.append(max(infeasibility, mu))
            done = infeasibility <= _END_OF_PATH and np.minimum(s, t).max() <= _END_OF_PATH
            if done or not self._goes_on("interior point", history, _PATIENCE if history[-1] < 1e-8 else 3 * _PATIENCE):
                return x
            try:
                dx, ds, dt = self._corrected(instance.slopes(x), s, t, rest, mu)
            except np.linalg.LinAlgError:
                return x
            length = min(1.0, 0.995 * _reach(s, t, ds, dt))
            for _ in range(_HALVINGS):
                trial = instance.values(x + length * dx)[1]
                worst = abs(np.concatenate(residuals(trial, s + length * ds, t + length * dt))).max()
                if worst <= 2 * max(history[-1], _END_OF_PATH):
                    break
                length /= 2
            else:
                return x
            x, c, s, t = x + length * dx, trial, s + length * ds, t + length * dt

    def _corrected(self, slopes: Array, s: Array, t: Array, rest: list[Array], mu: float) -> tuple[Array, Array, Array]:
        """The steps of x, s and t. A proximal term on each paired variable keeps the system regular."""
        (rows, columns), bounding = self._instance.functions.entries, self._system.bounding
        proximal = _PROXIMAL / max(1.0, np.where(bounding, s, t).max())
        on_H, on_G = proximal * bounding, proximal * ~bounding
        solve = self._system.factor(slopes, (t + on_H * s) / (s + t), (s + on_G * t) / (s + t))

        def step(target: Array) -> tuple[Array, Array, Array]:
            dx = solve(np.append(-rest[0], (target - s * t - t * rest[1] - s * rest[2]) / (s + t)))
            change = np.bincount(rows, slopes * dx[columns], len(self._instance.lower))
            dG, dH = change[self._G], change[self._H]
            return dx, dG + rest[1] + on_G * dH, dH + rest[2] + on_H * dG

        _, ds, dt = step(0 * s)
        length = min(1.0, _reach(s, t, ds, dt))
        reached = float((s + length * ds) @ (t + length * dt)) / len(s)
        centre = min(reached / mu, 1.0) ** 3 * mu
        best = step(target := centre - length * ds * dt)
        length = _reach(s, t, *best[1:])
        for _ in range(_CORRECTORS):  # Gondzio's: bring the products that block a longer step back to the centre.
            if length > 0.7:
                break
            aim = min(1.5 * length + 0.2, 1.0)
            products = (s + aim * best[1]) * (t + aim * best[2])
            level = (1 - aim) * mu + aim * centre
            target = target + np.maximum(np.clip(products, 0.1 * level, 10 * level) - products, -10 * level) / aim
            other = step(target)
            if (longer := _reach(s, t, *other[1:])) < 1.01 * length:
                break
            best, length = other, longer
        return best


def _reach(s: Array, t: Array, ds: Array, dt: Array) -> float:
    """The step at which the first slack comes to zero."""
    return 1 / max(float((-ds / s).max()), float((-dt / t).max()), 1e-300)
