"""The local search: follow a homotopy, solve the branch that it ends on, and move to better branches next to it.

A branch is the NLP in which one side of each pair is held at zero.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from mpcc_hybrid.mpcc.budget import Budget
from mpcc_hybrid.mpcc.local.attempt import CLOSE, Attempt
from mpcc_hybrid.mpcc.local.branch_search import BranchSearch
from mpcc_hybrid.mpcc.local.certificate import Certificate, Neighbourhood
from mpcc_hybrid.mpcc.local.nlp import Iterate, NlpResult
from mpcc_hybrid.mpcc.local.reformulations import Path, PenaltyPath, Reformulation
from mpcc_hybrid.mpcc.local.starts import same, start_points
from mpcc_hybrid.mpcc.local.subproblems import Programs, Subproblems
from mpcc_hybrid.mpcc.problem.instance import Answer, Instance, Point
from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.signals.arrays import Array

_NEAR_A_BRANCH = 0.1  # A path that ends further away has failed.
_TIGHT = 1e-6  # At this t the branch is clear, except for biactive pairs.
_OFF_THE_SADDLE = 1e-2  # of each variable's size
_MAX_SWITCHES = 100
_DESCENT_WORK = 1e7  # Iterations times nonzeros, after which no further branch is tried.
_DIVERGED = 1e12
_WIDE = 1e3
_MAX_FAILURES = 2
_TRIAL_ITERATIONS = 60  # A branch that takes more is likely the wrong one, and tightening further is cheaper.


class _Unbounded(Exception):
    """The iterates diverged on a branch, with an objective that kept falling."""


class Search:
    """One solve of one instance.

    With `own`, a branch goes to the package's active-set and interior-point methods before the NLP back end.
    """

    def __init__(
        self,
        programs: Programs,
        instance: Instance,
        budget: Budget,
        *,
        certify: bool,
        own: bool = False,
        verbose: bool = False,
    ) -> None:
        self._instance, self._budget, self._certify, self._verbose = instance, budget, certify, verbose
        self._found: list[Attempt] = []  # what each start led to
        self._method = ""
        self._subproblems = Subproblems(programs, instance, budget, own=own)
        self._own = own
        self._endings: dict[Status, str] = {}  # Each status that a solve ended with, and the back end's message.

    def run(
        self, x0: Array, methods: Sequence[Reformulation], starts: int = 1, seed: int = 0, nodes: int = 0
    ) -> Answer:
        """The best point from all starts, each with the first method that works.

        It is never worse than a feasible x0.
        """
        instance = self._instance
        if not np.isfinite(x0).all():
            name = instance.problem.variable_name(int(np.isfinite(x0).argmin()))
            return Answer(Status.INVALID_NUMBER, message=f"The start value of {name} is not finite.")
        valid = (x for x in self._starts(x0, starts, seed) if not instance.not_finite(self._inside(x)))
        if (first := next(valid, None)) is None:
            name = str(instance.not_finite(self._inside(self._project(x0))))
            return Answer(Status.INVALID_NUMBER, message=f"{name} or its derivative is not finite at the start point.")
        self._best = Attempt(instance.point(first), Status.FAILED)
        try:
            for x in chain([first], valid):
                self._found.append(self._from_start(x, methods))
            if 0 < len(instance.problem.pairs) <= nodes:
                self._search_other_branches(first, nodes)
            self._finish_on_back_end()
            if self._certify and methods and self._best.solved:
                self._leave_saddle()
        except _Unbounded:
            return Answer(Status.UNBOUNDED, message="The objective kept improving while the iterates diverged.")
        return replace(answer := self._answer(), others=self._others(answer) if starts > 1 else [])

    def resumed(self, x: Array, duals: Array) -> Answer | None:
        """Warm-start from the solution for other parameters. None unless its active set leads to a certified point."""
        self._method = "last branch"
        self._best = Attempt(Point(x, np.inf, duals, np.inf, np.inf), Status.FAILED)
        if (attempt := self._by_active_set(x, duals)) is None or not attempt.solved:
            return None
        with suppress(_Unbounded):
            attempt = self._descend(attempt)
            if attempt.solved and (not self._certify or (attempt.certificate and attempt.certificate.b_stationary)):
                return self._converged(attempt)
        return None

    def _by_active_set(self, x: Array, duals: Array) -> Attempt | None:
        found = self._subproblems.by_active_set(self._subproblems.guess(x, duals), switch=True)
        if found is None:
            return None
        attempt = Attempt(self._instance.point(found[0].iterate.x), Status.CONVERGED, "", found[1], method=self._method)
        self._report("active set", found[0], attempt.point)
        return self._offer(attempt)

    def _starts(self, x0: Array, count: int, seed: int) -> Iterator[Array]:
        box = self._subproblems.lbx, self._subproblems.ubx
        for k, x in enumerate(start_points(self._project(x0), box, count, seed)):
            if k and self._budget.spent():
                self._endings[Status.TIME_LIMIT] = ""
                return
            yield self._project(x)

    def _project(self, x: Array) -> Array:
        return self._instance.point(np.clip(x, self._subproblems.lbx, self._subproblems.ubx)).x

    def _inside(self, x: Array) -> Array:
        """x a little inside its bounds, as an interior-point method moves it before it evaluates anything."""
        lbx, ubx = self._subproblems.lbx, self._subproblems.ubx
        push = 1e-4 * np.clip(ubx - lbx, 0.0, 1.0)
        return np.nan_to_num(np.clip(x, lbx + push, ubx - push))

    def _from_start(self, x: Array, methods: Sequence[Reformulation]) -> Attempt:
        if not self._instance.problem.pairs:
            self._method = "nlp"
            self._subproblems.own = self._own and self._instance.functions.affine
            return self._descend(self._on_branch(np.zeros(0, bool), x))
        attempt = self._best
        for method in methods:
            self._method = method.name
            path = isinstance(method, Path | PenaltyPath)
            self._subproblems.own = path
            follow = self._follow_path if path and method.schedule() else self._follow
            attempt = self._descend(follow(method, x))
            if attempt.solved and self._best.solved:
                break
        self._subproblems.own = self._own
        return attempt

    def _report(self, step: str, outcome: NlpResult, point: Point) -> None:
        if self._verbose:
            objective = self._instance.problem.sense * point.f * self._instance.scales.f
            print(
                f"{step:28} {outcome.iterations:4d} iterations  objective {objective:<14.8g} violation "
                f"{point.violation:.1e}  complementarity {point.complementarity:.1e}  {outcome.status}"
            )

    def _weight(self, x: Array) -> float:
        """The factor that makes the objective's gradient moderate, so that a schedule suits any units."""
        size = self._instance.gradient_size(self._inside(x), 0.1)
        return float(np.clip(size, 1.0, 100.0)) / size

    def _search_other_branches(self, x: Array, nodes: int) -> None:
        self._method = "branch search"
        tree = BranchSearch(self._subproblems, self._instance, self._budget, lambda: self._best, self._report)
        for point in tree.candidates(x, self._weight(x), nodes):
            if not self._is_best(point):
                self._on_branch(self._instance.nearest_branch(point), self._unless_diverged(point, x))

    def _finish_on_back_end(self) -> None:
        """If the best point is feasible but its solve did not converge, give its branch to the NLP back end."""
        if self._best.point.feasible and not self._best.solved:
            self._subproblems.own = False
            self._descend(self._on_branch(self._instance.nearest_branch(self._best.point), self._best.point.x))

    def _leave_saddle(self) -> None:
        """A symmetric start, such as zero, can end on a saddle or a maximum. Solve again from a point beside it."""
        instance, best = self._instance, self._best
        convex = instance.functions.degree == 0 or (instance.functions.affine and instance.has_convex_objective())
        if convex or best.duals is None or not self._subproblems.is_saddle(best.point.x, best.duals):
            return
        self._method, beside = best.method, self._project(instance.around(best.point.x, _OFF_THE_SADDLE)[1])
        with self._budget.limited_to(4 * _TRIAL_ITERATIONS):
            attempt = self._on_branch(instance.nearest_branch(best.point), beside)
        if attempt is self._best:
            self._descend(attempt)
            self._finish_on_back_end()

    def _is_best(self, point: Point) -> bool:
        """Whether an attempt has come to the solution that is known already."""
        best = self._best.point
        return self._best.solved and same(point.x, best.x) and point.f >= best.f - 1e-6 * abs(best.f)

    @staticmethod
    def _unless_diverged(point: Point, fallback: Array) -> Array:
        """The point's x as the next start, or the fallback if it diverged."""
        return point.x if abs(point.x).max(initial=0.0) < _DIVERGED and point.violation < np.inf else fallback

    def _follow_path(self, method: Any, x: Array) -> Attempt:
        """Follow a reformulation in one run, until the branch nearest to it is solved."""
        instance, tried = self._instance, np.empty(0)
        attempt, duals = Attempt(point := instance.point(x), Status.FAILED), 0 * instance.lower
        for t, outcome, duals in self._subproblems.path(method, x, method.weight * self._weight(x)):
            point = instance.relaxed_point(outcome.iterate.x)
            self._report(f"{method.name}, t = {t:.0e}", outcome, point)
            if outcome.status is not Status.CONVERGED:
                break
            branch = instance.nearest_branch(point)
            close = point.residual <= (10 * CLOSE if t <= _TIGHT else CLOSE)
            if outcome.iterations and close and not np.array_equal(tried, branch):
                tried, attempt = branch, self._from_near(point, duals)
                if attempt.solved:
                    return attempt
        ending = Attempt(instance.point(point.x), Status.FAILED, duals=duals, method=self._method)
        if point.residual <= _NEAR_A_BRANCH:
            with self._budget.limited_to(4 * _TRIAL_ITERATIONS):
                attempt = self._on_branch(instance.nearest_branch(point), point.x, trial=True)
        if not attempt.solved and point.residual <= 10 * CLOSE:
            self._subproblems.own = False
            with self._budget.limited_to(2 * _TRIAL_ITERATIONS):
                attempt = self._on_branch(instance.nearest_branch(point), point.x, trial=True)
            self._subproblems.own = True
        # A degenerate branch may have no multipliers to converge to. Then the certificate judges the path's end.
        return self._offer(ending) if ending.beats(attempt) else attempt

    def _from_near(self, point: Point, duals: Array) -> Attempt:
        if (attempt := self._by_active_set(point.x, duals)) and attempt.solved:
            return attempt
        with self._budget.limited_to(_TRIAL_ITERATIONS):
            return self._on_branch(self._instance.nearest_branch(point), point.x, trial=True, duals=duals)

    def _follow(self, method: Reformulation, x: Array) -> Attempt:
        """Tighten a reformulation until the branch nearest to its solution is solved."""
        weight = method.objective_weight * self._weight(x)
        iterate, point = Iterate(x), self._instance.point(x)
        failures, tried = 0, np.empty(0)
        for t in method.schedule():
            outcome = self._subproblems.relaxed(method, t, iterate, weight)
            self._note(outcome)
            reached = self._instance.relaxed_point(outcome.iterate.x)
            self._report(f"{method.name}, t = {t:.0e}", outcome, reached)
            if outcome.status is Status.UNBOUNDED or self._runs_away(reached, x):
                # A relaxation can be unbounded although the problem is not. Only a branch can tell.
                point = reached
                if not np.array_equal(tried, branch := self._instance.nearest_branch(point)):
                    tried = branch
                    self._on_branch(branch, x)
                continue
            if outcome.status is not Status.CONVERGED:
                failures += 1
                if reached.violation < np.inf and (iterate.x is x or reached.residual < point.residual):
                    point = reached
                if failures == _MAX_FAILURES or self._budget.spent():
                    break
                iterate = Iterate(self._unless_diverged(point, x))
                continue
            iterate, point = outcome.iterate, reached
            if self._is_best(point):
                return self._best
            branch = self._instance.nearest_branch(point)
            if point.complementarity <= CLOSE and not np.array_equal(tried, branch):
                with self._budget.limited_to(_TRIAL_ITERATIONS):
                    tried, attempt = branch, self._on_branch(branch, point.x)
                if attempt.solved:
                    return attempt
        return self._on_branch(self._instance.nearest_branch(point), self._unless_diverged(point, x))

    def _on_branch(self, branch: np.ndarray, x: Array, *, trial: bool = False, duals: Array | None = None) -> Attempt:
        weight = 1 / min(self._instance.gradient_size(self._inside(x), 1e-2), 1.0)
        outcome, duals = self._subproblems.on_branch(branch, x, weight, trial=trial, duals=duals)
        point = self._instance.point(outcome.iterate.x)
        attempt = Attempt(point, outcome.status, outcome.message, duals, method=self._method)
        self._report("branch", outcome, point)
        if trial:
            return self._offer(attempt)
        if outcome.status is not Status.CONVERGED and self._runs_away(attempt.point, x):
            raise _Unbounded
        if not attempt.solved:
            self._note(outcome)
        return self._offer(attempt)

    def _runs_away(self, point: Point, start: Array) -> bool:
        """Whether a point has diverged, is feasible up to rounding, and has an objective far below the start's."""
        if point.violation == np.inf or abs(point.x).max(initial=0.0) < _DIVERGED:
            return False
        instance = self._instance
        bounds = abs(np.concatenate([*instance.columns, instance.lower, instance.upper]))
        if abs(point.x).max() < _WIDE * bounds[np.isfinite(bounds)].max(initial=0.0):  # It may be on its way to one.
            return False
        before = instance.point(self._inside(start)).f
        return point.f < before - 1e3 * max(1.0, abs(before)) and instance.holds_roughly(point)

    def _note(self, outcome: NlpResult) -> None:
        """Keep a point that solves no branch, in case nothing better comes, and the reason of a failure."""
        self._endings[outcome.status] = outcome.message
        self._offer(Attempt(self._instance.point(outcome.iterate.x), Status.FAILED))

    def _offer(self, attempt: Attempt) -> Attempt:
        if attempt.beats(self._best):
            self._best = attempt
        return attempt

    def _descend(self, attempt: Attempt) -> Attempt:
        """Move to better branches while the LPEC finds one, and leave the last point its certificate."""
        if not (self._certify and attempt.point.feasible) or attempt.duals is None:
            return attempt
        if self._best.certificate and self._is_best(attempt.point):
            return self._best
        patience = self._subproblems.iterations + _DESCENT_WORK / (100 + len(self._instance.functions.pattern[0]))
        for switches in range(_MAX_SWITCHES + 1):
            neighbourhood = Neighbourhood(self._instance, attempt.point, self._budget)
            certificate, branch = neighbourhood.descent(attempt.duals)
            if branch is None:
                break
            if switches == _MAX_SWITCHES or self._subproblems.iterations > patience:
                self._endings[Status.ITERATION_LIMIT] = "The search for a better branch reached its limit."
                break
            if attempt.status is Status.ITERATION_LIMIT and np.array_equal(branch, neighbourhood.branch):
                break
            following = self._on_branch(branch, attempt.point.x)
            if not following.beats(attempt):
                break
            attempt = following
        if attempt is self._best or not attempt.solved or certificate.b_stationary:
            certificate = certificate if certificate.stationarity else neighbourhood.classify()
            # The certificate overrules the back end's status, which is often a failure at a degenerate solution.
            status = Status.CONVERGED if certificate.b_stationary else attempt.status
            certified = replace(attempt, certificate=certificate, status=status)
            if attempt is self._best or certified.beats(self._best):
                self._best = certified
            return certified
        return attempt

    def _others(self, best: Answer) -> list[Answer]:
        """The other solutions that the starts led to, each once and the best first."""
        kept, own = [best], len(self._instance.problem.variables)
        for attempt in sorted(self._found, key=lambda attempt: attempt.point.f):
            known = any(each.point and same(attempt.point.x[:own], each.point.x[:own]) for each in kept)
            if attempt.solved and not known and (attempt.certificate or not self._certify):
                kept.append(self._converged(attempt))
        return kept[1:]

    def _converged(self, attempt: Attempt) -> Answer:
        certificate = attempt.certificate or Certificate()
        details = {"iterations": self._subproblems.iterations, "method": attempt.method, **vars(certificate)}
        proof = certificate.proof(self._instance)
        return Answer(Status.CONVERGED, attempt.point, proof, duals=attempt.duals, details=details)

    def _answer(self) -> Answer:
        if self._best.solved and self._best.certificate is None:
            self._descend(self._best)
        best, endings = self._best, self._endings
        details: dict[str, Any] = {"iterations": self._subproblems.iterations}
        certificate = best.certificate or Certificate()
        descends = certificate.b_stationary is False
        feasibility_solved = best.point.feasible and self._instance.functions.degree == 0
        if feasibility_solved or (best.solved and not descends and Status.TIME_LIMIT not in endings):
            return self._converged(best)
        if self._budget.spent() or Status.TIME_LIMIT in endings:
            status, message = Status.TIME_LIMIT, ""
        elif best.point.feasible:
            status = next((s for s in (Status.ITERATION_LIMIT, Status.INVALID_NUMBER) if s in endings), Status.FAILED)
            cause = "it has a direction of descent" if descends else "the NLP solver did not converge there"
            message = f"The best point is feasible, but {cause}. {endings.get(status, '')}"
            details |= vars(certificate)
        else:
            cut_short = Status.ITERATION_LIMIT in endings and Status.LOCALLY_INFEASIBLE not in endings
            status = Status.ITERATION_LIMIT if cut_short else Status.LOCALLY_INFEASIBLE
            message = f"The best point violates {self._instance.worst(best.point)}."
        return Answer(status, best.point, message=message, details=details)
