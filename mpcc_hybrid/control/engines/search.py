"""The search over on/off inputs and across a model's jumps, with `sqp` for all that moves smoothly."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.core.workspace import FEASIBLE, FIXED, SOFT
from mpcc_hybrid.control.engines.crossings import crossings_of
from mpcc_hybrid.control.engines.sqp import SqpEngine
from mpcc_hybrid.control.engines.sweep import Costs, Moves, Plant, sweep
from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.problem.model_block import watch_of
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.control.problem.switches import within
from mpcc_hybrid.mpcc.result import Proof, Status
from mpcc_hybrid.signals.arrays import Array

WIDTH = 200
_MOST_WIDER, _NARROWER = 4, 5  # factors on that: under long run times, and in a corridor
_GRID = np.linspace(0, 1, 11)  # of an input's range
_NEAR = np.array([0.0, -1.0, 1.0, -0.5, 0.5, -0.2, 0.2])  # of a corridor around the plan
_CORRIDORS = (0.1, 0.03, 0.01, 0.003, 0.0005)  # their half widths, as shares of the range
_MAKING_UP = np.array([0.0, -1.0, 1.0, -0.2, 0.2])  # of the range: how a smooth input may answer a switched one
_MOST_OPTIONS, _MOST_ROUNDS, _MOST_FEATURES, _MOST_CROSSINGS = 48, 4, 6, 3


class SearchEngine(SqpEngine):
    """Sweeps of dynamic programming propose plans, and each is evaluated by a simulation of the whole problem.

    Switched inputs start from the relaxed plan, in which they move freely. Across jumps, the sweeps try a grid over the
    inputs' ranges and then ever narrower corridors around the best plan. Many inputs are searched a few at a time.

    Attributes:
        sees_all: Whether each cost and constraint lies within one stage. A sweep ignores those that do not.
    """

    in_core = False

    def __init__(self, statement: Statement, data: StepData, width: int = WIDTH) -> None:
        super().__init__(statement, data, "search", starts=12, relaxed=True)
        self._switches, self._width, program, m = statement.switches, width, self.program, statement.model
        if self.reading.has_integers:
            raise NotForSqpError("integer variables other than those of on_off and levels", "solver='highs' or 'scip'")
        self._watch = watch_of(m.switching, m.on) if self._switches else None
        self.sees_all = not program.coupled and bool((program.stage_of >= 0).all())
        self._jumps, dynamics, size = not self.continuous, statement.dynamics, self._stages.shape[1]
        self._smooth = [j for j in range(dynamics.m) if j not in self._switches.inputs]
        self._step, self._state_features = dynamics.model.parametric.step, _state_features(statement, self._jumps)
        self._crossings = crossings_of(dynamics.model.parametric, tuple(dynamics.moved)) if self._jumps else None
        self._crossing = np.zeros((dynamics.m, self._crossings.count if self._crossings else 0))
        stage, stages = program.q_index // size, np.arange(statement.horizon + 2)
        local = np.flatnonzero((stage[:, 0] == stage[:, 1]) & (stage[:, 0] <= statement.horizon))
        rows, columns = program.q_index[local].T
        self._of_moves = local[(columns == rows + dynamics.m) & (columns % size >= size - dynamics.m)]
        # The square of the input before a move belongs to the stage of that move.
        later = program.q_index[self._of_moves, :1].repeat(2, axis=1)
        entries = np.vstack([program.q_index[local], later, later - size + dynamics.m])
        order = np.argsort(entries[:, 0] // size, kind="stable")
        self._q_source = np.concatenate([local, self._of_moves, self._of_moves])[order]
        self._q_sign = np.repeat([1.0, -1.0, 1.0], [len(local), len(later), len(later)])[order]
        self._q_places = np.searchsorted(entries[order, 0] // size, stages), entries[order] % size
        groups = np.flatnonzero((program.stage_of >= 0) & (program.kind != FIXED))
        groups = groups[np.argsort(program.stage_of[groups], kind="stable")]
        self._groups = np.searchsorted(program.stage_of[groups], stages), groups, program.groups.starts
        self._rows = program.row_start, program.column % size

    @property
    def _crossed(self) -> int:
        """How many crossings a smooth input tries."""
        return min(self._crossing.shape[1], _MOST_CROSSINGS)

    def stale(self) -> bool:
        return super().stale() or bool(self._watch and self._statement.shared and self._watch.changed())

    def solve(self, explore: bool, deadline: float | None) -> Plan:
        guess, self._deadline, self._late = self._data.guess.copy(), deadline or math.inf, False
        self._prepare()
        relaxed = super().solve(explore, deadline)
        if not np.isfinite(relaxed.y).all():
            return self._given_up(relaxed)
        best = self._first(relaxed, guess) if self._switches else self._ranked(relaxed)
        if best is None:
            return self._given_up(relaxed, "No on/off sequence satisfies u_bounds together with min_on and min_off.")
        best = self._across_jumps(best) if self._jumps else self._switched(best, relaxed)
        return self._concluded(self._backed_off(best[1]), relaxed)

    def nudged(self, u: Array) -> Array:
        """The best inputs within rounding of these, which another solver may have left on the wrong side of a jump."""
        self._prepare()
        self._deadline, self._late = math.inf, False
        best = self._ranked(self.check(u, prove=False))
        for corridor in (1e-9, 1e-7, 1e-6) if self._jumps and self._smooth else ():
            best = self._improved(best, corridor * _NEAR, self._smooth, self._width // _NARROWER)
        return best[1].u

    def _prepare(self) -> None:
        """What all sweeps of this solve share."""
        statement, data, dynamics = self._statement, self._data, self._statement.dynamics
        now, scales, shape = statement.get, statement.scales, data.guess.shape
        low, high = (np.array(np.broadcast_to(data.scheduled.get(k, now(k)), shape)) for k in ("u_min", "u_max"))
        self._levels, threshold = self._switches.levels(statement.model), np.full(dynamics.m, np.nan)
        for j, levels in self._levels.items():
            threshold[j] = levels[:2].mean()
        limit, times = now("move_limit", np.full(dynamics.m, np.inf)), (self._switches.min_on, self._switches.min_off)
        margin = 1e-6 * np.where(np.isfinite(high - low), np.minimum(high - low, 1e3 * scales.u), scales.u)
        self._moves = Moves(np.zeros(0), 0, low, high, limit, margin, threshold, *times, bool(data.has_prev[0]))
        pull = max((now("output_weight") * scales.y**2).max(), 1e-300)
        memory = np.sqrt(np.minimum(now("move_weight") * scales.u**2, pull) / pull)
        memory[np.isfinite(limit) | self.program.held[:-1].any(axis=0)] = 1.0
        states, last = self._state_features, np.diag(memory / scales.u)[memory > 0]
        features = np.block([[states, np.zeros((len(states), dynamics.m))], [np.zeros((len(last), dynamics.n)), last]])
        inputs = np.zeros((len(low), len(dynamics.order)))
        inputs[:, dynamics.measured] = data.disturbance
        numbers, moved = dynamics.model.numbers, np.array(dynamics.moved)
        code = self._crossings.code.address if self._crossings and self._crossings.code else 0
        self._plant = Plant(self._step.address, code, self._crossing, numbers, data.offset, inputs, moved, features)
        self._sweeps, self._exhaustive = 0, False

    def _first(self, relaxed: Plan, guess: Array) -> Any:
        """The better of the guess and of the relaxed plan, rounded a few inputs at a time. None if neither can be."""
        found, plan = [], relaxed
        fixed: list[int] = []
        u = self._nearest(guess)
        if (kept := self._swept(relaxed, {}, u, math.inf)) is not None:
            found.append(self._completed(kept, self._switches.inputs))
        spread = self._spread(found[0]) if found else math.inf
        for inputs in self._sets(_MAKING_UP, self._switches.inputs):
            if (rounded := self._swept(plan, self._choices(plan.u, _MAKING_UP, inputs), plan.u, spread, fixed)) is None:
                break
            fixed = fixed + [j for j in inputs if j in self._levels]
            plan = (ranked := self._completed(rounded, fixed))[1]
            if len(fixed) == len(self._levels):
                found.append(ranked)
                break
        return min(found, key=lambda each: each[0], default=None)

    def _switched(self, best: Any, relaxed: Plan) -> Any:
        """One wide sweep around the relaxed plan, which may find another pattern, and then narrow ones around the best.

        Each state of the run times has cells of its own, so longer ones take more nodes.
        """
        states, inputs = (self._switches.min_on + self._switches.min_off).max(), self._switches.inputs
        for turn in range(_MOST_ROUNDS):
            if self._exhaustive or (best[1].feasible and _meets(best[1], relaxed)):
                break
            width = self._width if turn else int(self._width * min(states / 2, _MOST_WIDER))
            before, best = best, self._improved(best, _MAKING_UP, inputs, width, None if turn else relaxed)
            if turn and best is before:
                break
        return best

    def _across_jumps(self, best: Any) -> Any:
        first, every = best, list(range(self._statement.dynamics.m))
        best = self._improved(best, None, every, self._width)
        for corridor in _CORRIDORS if self._smooth else ():
            best = self._improved(best, corridor * _NEAR, every, self._width // _NARROWER)
        if best is not first and self._smooth:
            best = min(best, self._completed(best[1].u, self._switches.inputs, polish=True), key=lambda each: each[0])
        return best

    def _improved(
        self, best: Any, offsets: Array | None, wanted: list[int], width: int, centre: Plan | None = None
    ) -> Any:
        """After one sweep for each set of inputs."""
        for inputs in self._sets(offsets, wanted):
            self._late = self._late or time.perf_counter() > self._deadline
            if self._late:
                break
            plan = best[1]
            choices = self._choices(plan.u, offsets, inputs)
            u = self._swept(centre or plan, choices, plan.u, self._spread(best), width=width)
            if u is not None and (u != plan.u).any():
                found = self._completed(u, self._switches.inputs)
                if found[0] < (best[0][0] * 0.999, best[0][1] - 1e-9 * abs(best[0][1])):
                    best = found
        return best

    def _sets(self, offsets: Array | None, wanted: list[int]) -> Iterator[list[int]]:
        """Sets of inputs whose choices can all be combined. They cover those wanted, and change between sweeps."""
        order = np.roll(wanted, self._sweeps // 2).tolist() + [j for j in self._smooth if j not in wanted]
        free = 1 + 2 * self._crossed + len(_GRID if offsets is None else offsets)
        counts = {j: len(self._levels[j]) if j in self._levels else free for j in order}
        waiting = order[: len(wanted)]
        while waiting:
            chosen = waiting[:1]
            for j in (*waiting[1:], *order[len(wanted) :]):
                chosen += [j] * (math.prod(counts[k] for k in (*chosen, j)) <= _MOST_OPTIONS)
            waiting = [j for j in waiting if j not in chosen]
            yield chosen

    def _choices(self, u: Array, offsets: Array | None, inputs: list[int]) -> dict[int, tuple[Array, Any]]:
        """For each of these inputs, (its choices at each step, how many). Without offsets they cover its range."""
        low, high, choices = self._moves.low, self._moves.high, {}
        for j in inputs:
            if j in self._levels:
                first, last = within(levels := self._levels[j], low[:, j], high[:, j])
                choices[j] = levels.take(first[:, None] + np.arange(len(levels)), mode="clip"), last - first + 1
                continue
            reach = 4 * max(self._statement.scales.u[j], np.abs(u[:, j] - self._statement.dynamics.u_mean[j]).max())
            least, most = low[:, j].min(), high[:, j].max()
            if most - least > 100 * reach:
                least, most = max(least, u[:, j].min() - reach), min(most, u[:, j].max() + reach)
            around = (most - least) * offsets + u[:, [j]] if offsets is not None else None
            values = np.tile(least + (most - least) * _GRID, (len(u), 1)) if around is None else around
            held = np.full(len(u), np.nan)
            held[0] = np.nan if self._moves.has_prev else u[0, j]
            values = np.column_stack(
                [values, held, *[u[:, j]] * (offsets is None), np.tile([-np.inf, np.inf], (len(u), self._crossed))]
            )
            choices[j] = values, values.shape[1]
        return choices

    def _swept(
        self, centre: Plan, choices: dict[int, Any], others: Array, spread: float, fixed: Any = None, width: int = 0
    ) -> Array | None:
        """The inputs of one sweep. Those without choices are as in `others`, and switch only if they are `fixed`."""
        most = max((values.shape[1] for values, _ in choices.values()), default=1)
        table, counts = others[..., None].repeat(most, axis=2), np.ones(others.shape, np.int64)
        for j, (values, count) in choices.items():
            table[:, j, : values.shape[1]], counts[:, j] = values, count
        held, threshold = self.program.held[:-1], self._moves.threshold.copy()
        table[held], counts[held] = np.nan, 1
        threshold[[j for j in self._levels if fixed is not None and j not in (*fixed, *choices)]] = np.nan
        moves = self._moves._replace(choices=table, counts=counts.clip(1), threshold=threshold)
        u, whole = sweep(self._plant, self._costs(centre), moves, max(width or self._width, 2), spread)
        self._sweeps += 1
        every = not self._smooth and len(choices) == len(self._levels) and spread == math.inf
        self._exhaustive |= whole and every and self.sees_all and not self.program.nonlinear
        return None if np.isnan(u).any() else u

    def _costs(self, centre: Plan) -> Costs:
        self.check(centre.u, prove=False)
        w, program, z = self.arrays, self.program, self._stages.copy()
        values, gradient = w.q_value[w.damped :], w.gradient[: z.size].copy()
        before, after = program.q_index[self._of_moves].T
        pull = values[self._of_moves] * (w.z[after] - w.z[before])
        gradient[before] += pull
        gradient[before - z.shape[1] + w.m] -= pull
        soft, lengths = program.kind == SOFT, w.length[: len(program.kind)]
        caps = np.where(soft, w.cap[: len(soft)], w.state["hard_force"][0] / lengths)
        parts: list[Any] = [*self._q_places, self._q_sign * values[self._q_source]]
        parts += [*self._groups, caps, ~soft * FEASIBLE * lengths, *self._rows, w.coefficient, w.value]
        return Costs(z, gradient.reshape(z.shape), *parts)

    def _spread(self, best: Any) -> float:
        """The pruning margin: a node this much dearer than the cheapest of its stage cannot lead to a better plan."""
        plan, m = best[1], self._statement.dynamics.m
        if not plan.feasible or self._is_small():
            return math.inf
        reach = 1e3 * (np.abs(plan.u) + self._statement.scales.u)
        slopes = self.arrays.gradient[: self._stages.size].reshape(self._stages.shape)[:-1, -m:]
        least = np.minimum(*(slopes * side.clip(-reach, reach) for side in (self._moves.low, self._moves.high)))
        return abs(plan.objective) - float(least.clip(max=0).sum()) + 1e-9 * self.arrays.state["unit"][0]

    def _is_small(self) -> bool:
        """Whether every switching fits into one sweep."""
        free = (~self.program.held[:-1]).sum(axis=0)
        size = sum(free[j] * math.log(len(levels)) for j, levels in self._levels.items())
        return not self._smooth and size <= math.log(self._width)

    def _completed(self, u: Array, fixed: list[int], *, polish: bool = False) -> Any:
        """The ranked plan that has those inputs as in u, and the rest and any extra variables solved for."""
        data, every = self._data, len(fixed) == u.shape[1]
        if not (self.program.extras or polish or not (every or (self._jumps and len(fixed) == len(self._levels)))):
            return self._ranked(self.check(u, prove=False))
        before, data.guess[:] = data.schedule.copy(), u
        try:
            for name in ("u_min", "u_max") if fixed else ():
                data.scheduled[name][:, fixed] = u[:, fixed]
            plan = super().solve(False, None if self._deadline == math.inf else self._deadline)
        finally:
            data.schedule[:] = before
        plan.u[:, fixed] = u[:, fixed]
        return self._ranked(plan)

    def _ranked(self, plan: Plan) -> tuple[tuple[float, float], Plan]:
        """The plan of the last solve or check, after what orders plans: the violation, and then the cost."""
        cost = self.reading.sense * plan.objective
        return (float(self.arrays.outcome["violation"][0]), cost if np.isfinite(cost) else math.inf), plan

    def _nearest(self, u: Array) -> Array:
        u = u.clip(self._moves.low, self._moves.high)
        for j, levels in self._levels.items():
            u[:, j] = levels[np.abs(u[:, [j]] - levels).argmin(axis=1)]
        return u

    def _backed_off(self, plan: Plan) -> Plan:
        """With a first move that switches the plant as planned, although its state is only an estimate."""
        data, u = self._data, plan.u.copy()
        if not self._crossings or data.covariance is None:
            return plan
        point = data.x0, self._statement.dynamics.joined(u[0], data.disturbance[0]), self._plant.numbers
        for j in self._smooth:
            block = np.append(self.program.held[1:-1, j], False).argmin() + 1
            u[:block, j] = self._crossings.backed_off(j, u[0, j], point, data.covariance)
        if (u == plan.u).all():
            return plan
        safer = self.check(u, prove=False)
        return safer if safer.feasible else plan

    def _concluded(self, plan: Plan, relaxed: Plan) -> Plan:
        if self.program.extras:  # `load` takes them from the last solve
            plan = self._completed(plan.u, self._switches.inputs)[1]
        plan.iterations = self._sweeps
        if not plan.feasible:
            plan.status = Status.INFEASIBLE if self._exhaustive else Status.LOCALLY_INFEASIBLE
            return plan
        plan.status, plan.proof = Status.TIME_LIMIT if self._late else Status.CONVERGED, Proof.FEASIBLE
        if self._switches and relaxed.success and self.reading.sense * (plan.objective - relaxed.objective) > -1e-9:
            plan.bound = relaxed.objective
        if self._exhaustive or (relaxed.proof is Proof.GLOBAL_OPTIMUM and relaxed.success and _meets(plan, relaxed)):
            plan.proof = Proof.GLOBAL_OPTIMUM
        return plan

    def _given_up(self, relaxed: Plan, detail: str = "") -> Plan:
        data = self._data
        u = self._statement.admissible(relaxed.u, data.last_input, data.scheduled)
        x, y = self._statement.dynamics.replay(data.x0, u, data.disturbance, data.offset)
        status, violated = (Status.INFEASIBLE, "min_on or min_off") if detail else (relaxed.status, None)
        return Plan(u, y, x, np.nan, status, Proof.NOTHING, self._sweeps, self.setting, violated, detail)


def _meets(plan: Plan, relaxed: Plan) -> bool:
    return abs(plan.objective - relaxed.objective) <= 1e-6 * abs(plan.objective)


def _state_features(statement: Statement, jumps: bool) -> Array:
    """Rows along which a change of the state shows most in the outputs to come: a root of the observability Gramian.

    A state also counts for itself if it has bounds, or if a condition may read it.
    """
    dynamics, scales = statement.dynamics, statement.scales
    A, _, C, _ = dynamics.slopes(*dynamics.typical_point())
    A = A * scales.x / scales.x[:, None] / max(1.0, np.abs(np.linalg.eigvals(A)).max(initial=0.0))
    own = np.where(np.isin(np.arange(dynamics.n), statement.bounded_states), 1.0, 0.3 * jumps)
    shown, gramian = np.vstack([C * scales.x / scales.y[:, None], np.diag(own)[own > 0]]), np.zeros(A.shape)
    for _ in range(min(statement.horizon, 200)):
        gramian, shown = gramian + shown.T @ shown, shown @ A
    sizes, axes = np.linalg.eigh(gramian)
    features = (axes * np.sqrt(sizes.clip(0))).T[sizes > 1e-8 * sizes.max(initial=0.0)][-_MOST_FEATURES:] / scales.x
    apart = [1e4 * np.eye(dynamics.n)[i] / np.diff(each).min() for i, each in dynamics.model.discrete_states.items()]
    return np.vstack([features, *apart])
