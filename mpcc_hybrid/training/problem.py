"""Training stated as a Pyomo model, which takes the user's own constraints and any MPCC solver."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import casadi as ca
import numpy as np
import pyomo.core as pyo

from mpcc_hybrid.models.by_hand import pieces_of
from mpcc_hybrid.models.families.pwa import PWA, SIDES, LaggedPWA
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.kernels.simulation import run
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.state import known_states, past_samples
from mpcc_hybrid.mpcc.exact.highs import Highs
from mpcc_hybrid.mpcc.local.reformulations import Path
from mpcc_hybrid.mpcc.local.reformulations import Penalty as RisingPenalty
from mpcc_hybrid.mpcc.local.solvers import Ipopt
from mpcc_hybrid.mpcc.result import Result
from mpcc_hybrid.mpcc.solve import as_solver, solve
from mpcc_hybrid.mpcc.solver import Solver
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.symbolic.to_pyomo import Lifting
from mpcc_hybrid.training.arguments import task_of
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.fitting import fitted
from mpcc_hybrid.training.noise import with_noise, with_uncertainty
from mpcc_hybrid.training.objective.losses import Loss, Squared
from mpcc_hybrid.training.objective.penalties import L2, Bounds, CustomPenalty, GroupLasso, Penalty, regulariser_of
from mpcc_hybrid.training.objective.variables import Variables
from mpcc_hybrid.training.result import Fit
from mpcc_hybrid.training.task import Task

DEFAULT_BOUNDS = Bounds(-10.0, 10.0)
"""On the standardised parameters of a global fit that is given no bounds."""


class TrainingProblem:
    """minimise  (sum of the loss over samples and outputs) / samples + the penalties,  on standardised signals.

    For a PWA model on measured states or lags the errors are those of one step: the paper's (15). For any other
    model they are those of a free run, whose states are variables tied by x[k+1] = f(x[k], u[k], theta). Each
    two-way max, min or abs is a `Complementarity`. All variables begin at the start model's values.

    Attributes:
        pyomo: The Pyomo model, with the objective `cost` and a block `sample[k]` for each sample. Add anything to it.
            A PWA model on lags also has `alpha[i, piece, j]` and `beta[i, piece, j]`: expressions in the user's
            units, as `PWAModel` takes them.
        parameters: The variables `pyomo.theta`, as arrays with the names and shapes of `Model.parameters`.
    """

    def __init__(self, task: Task, start: Model, norm: int) -> None:
        task = replace(task, findings=replace(task.findings, at_rest=False))  # which would put samples in front
        self._task, self._start, self._norm = task, start, norm
        self._failure = ""
        self._equations = equations = start.equations
        self._samples = task.samples_for(equations)
        self.pyomo = m = pyo.ConcreteModel("training")
        m.theta = pyo.Var(range(equations.parameters), initialize=dict(enumerate(start.theta.tolist())))
        self._theta = list(m.theta.values())
        self.parameters = equations.unpack(np.array(self._theta, dtype=object))
        m.sample = pyo.Block(pyo.Any)
        measured, predicted = ca.SX.sym("y"), ca.SX.sym("p")
        self._loss = Lifting([measured, predicted], [task.loss.value(measured, predicted)])
        self._losses: list[Any] = []
        self._initial_states: list[Any] = []
        if isinstance(start.family, LaggedPWA):
            count = self._add_one_step_errors()
            self._add_pieces()
        else:
            count = self._add_free_runs()
        if not count:
            raise ValueError(f"Too few samples: no run has the measured samples in a row that {start.family} needs.")
        m.cost = pyo.Objective(expr=sum(self._losses) / count + self._add_penalties())

    def solve(self, solver: str | Solver = "ipopt", *, time_limit: float | None = None) -> Result:
        """`mh.solve` of the Pyomo model. "ipopt" here searches no distant branches, since the start is a good one."""
        near = Ipopt(method=(Path(), RisingPenalty()), nodes=0)
        result = solve(self.pyomo, near if solver == "ipopt" else solver, time_limit=time_limit)
        self._failure = "" if result.feasible else str(result)
        return result

    def model(self) -> Model:
        """The model with the present values of the parameters. It raises if the last solve found no feasible ones."""
        if self._failure:
            raise RuntimeError(f"The training problem was not solved. {self._failure}")
        theta, task = np.array([variable.value for variable in self._theta], dtype=float), self._task
        model = replace(self._start, theta=theta, noise=None, uncertainty=None)
        if task.noise and not (noisy := with_noise(task, model, whole=True)).fault:
            return with_uncertainty(task, replace(model, noise=noisy.model.noise, statistics=noisy.model.statistics))
        seen = (
            Candidate(self._equations, theta)
            .trained(task, self._samples, task.phase(0.0), 0.0)[0]
            .trial(task, self._samples)
        )
        return replace(model, statistics=seen and seen.statistics)

    def _add_one_step_errors(self) -> int:
        equations, u, y = self._equations, self._samples.u, self._samples.y
        symbols = equations.graph.sx_in()
        lifting = Lifting(symbols, [equations.graph(*symbols)[0][: equations.outputs]])
        ahead, count = int(not self._start.family.feedthrough), 0  # type: ignore[attr-defined]
        for first, end in self._samples.runs:
            times = np.arange(first + equations.reach, end - ahead)
            for k, x in zip(times.tolist(), known_states(equations, u, y, times), strict=True):
                if not (np.isnan(x).any() or np.isnan(y[k + ahead]).all()):
                    block = self.pyomo.sample[k]
                    (predicted,) = lifting.add(block, x.tolist(), u[k].tolist(), self._theta)
                    lifting.start(block, x, u[k], self._start.theta)
                    count += self._add_losses(block, y[k + ahead], predicted)
        return count

    def _add_free_runs(self) -> int:
        equations, samples, theta = self._equations, self._samples, self._start.theta
        symbols = equations.graph.sx_in()
        following, y = equations.graph(*symbols)
        liftings = [Lifting(symbols, [following[:kept], y]) for kept in (equations.moving, 0)]
        record = samples.record(equations, self._task.window or len(samples.u), np.inf, self._task.loss_address)
        count = 0
        for (first, end), x0 in zip(
            record.spans.tolist(), samples.initial_states(equations, theta, record), strict=True
        ):
            states = run(equations, theta, x0, samples.u[first:end])[0]
            if not np.isfinite(states).all():
                raise ValueError("The start model diverges on the data. Give a short `window`.")
            state = self._add_initial_state(first, x0)
            for k, x in zip(range(first, end), states, strict=False):
                block, lifting = self.pyomo.sample[k], liftings[k + 1 == end]
                if k > first:
                    block.x = pyo.Var(range(len(state)), initialize=dict(enumerate(x[: len(state)].tolist())))
                    block.state = pyo.Constraint(range(len(state)), rule={i: block.x[i] == state[i] for i in block.x})
                    state = list(block.x.values())
                arguments = [*state, *x[len(state) :].tolist()], samples.u[k].tolist(), self._theta
                state, predicted = lifting.add(block, *arguments)
                lifting.start(block, x, samples.u[k], theta)
                count += self._add_losses(block, samples.y[k], predicted)
        return count

    def _add_initial_state(self, first: int, x0: Array) -> list[Any]:
        """A hidden state is free, or comes from the family's encoder. Past outputs are data."""
        equations, block = self._equations, self.pyomo.sample[first]
        if equations.family.encoder_lags:
            symbols = equations.encoder.sx_in()
            encoder = Lifting(symbols, [equations.encoder(*symbols)])
            (past,) = past_samples(equations, self._samples.u, self._samples.y, np.array([first]))
            block.encoder = pyo.Block()
            (hidden,) = encoder.add(block.encoder, past.tolist(), self._theta)
            encoder.start(block.encoder, past, self._start.theta)
        else:
            block.x = pyo.Var(range(equations.hidden), initialize=dict(enumerate(x0[: equations.hidden].tolist())))
            hidden = list(block.x.values())
            self._initial_states += hidden
        return [*hidden, *x0[equations.hidden : equations.moving].tolist()]

    def _add_losses(self, block: Any, measured: Array, predicted: Sequence[Any]) -> bool:
        """Returns whether any output was measured."""
        known = np.flatnonzero(~np.isnan(measured)).tolist()
        for i in known:
            weight = float(self._samples.weight[i])
            target, prediction = weight * float(measured[i]), weight * predicted[i]
            if self._norm == 1:
                self._losses.append(_magnitude(_child(block, f"loss{i}"), prediction - target))
            elif self._task.loss == Squared():
                self._losses.append((prediction - target) ** 2)
            else:
                part = _child(block, f"loss{i}")
                self._losses += self._loss.add(part, [target], [prediction])[0]
                self._loss.start(part, target, pyo.value(prediction))
        return bool(known)

    def _add_penalties(self) -> Any:
        for penalty in self._task.penalties:
            if isinstance(penalty, GroupLasso | CustomPenalty):
                raise ValueError(
                    f"A training problem takes L1, L2 and Bounds. Add a {type(penalty).__name__} to `cost`."
                )
        variables = Variables.of(self._equations, self._start.theta)
        total = regulariser_of(self._task.penalties, variables)
        for index in np.setdiff1d(np.arange(len(self._theta)), variables.moved):
            self._theta[index].fix()
        terms = [total.state_ridge * x**2 for x in self._initial_states if total.state_ridge]
        for k, (index, size) in enumerate(zip(variables.moved.tolist(), variables.size.tolist(), strict=True)):
            variable = self._theta[index]
            variable.bounds = float(total.lower[k] * size), float(total.upper[k] * size)
            if total.ridge[k]:
                terms.append(float(total.ridge[k]) * (variable / size) ** 2)
            if total.l1[k]:
                terms.append(float(total.l1[k]) * _magnitude(_child(self.pyomo, f"l1_{index}"), variable / size))
        return sum(terms)

    def _add_pieces(self) -> None:
        """The pieces in the user's units are affine in theta, so probing `pieces_of` gives the map."""
        start = self._start
        probes = np.vstack([np.zeros(len(self._theta)), np.eye(len(self._theta))])
        images = [pieces_of(replace(start, theta=probe)) for probe in probes]
        for k, side in enumerate(SIDES):
            origin, *others = (image[k] for image in images)
            slopes, expressions = np.array(others) - origin, {}
            for entry in np.ndindex(origin.shape):
                if entry[1] < len(self.parameters[f"{side}{entry[0]}"]):
                    row = slopes[:, *entry]
                    terms = (float(row[j]) * self._theta[j] for j in np.flatnonzero(row))
                    expressions[entry] = sum(terms, float(origin[entry]))
            self.pyomo.add_component(side, pyo.Expression(list(expressions), initialize=expressions))


def training_problem(
    data: Dataset,
    family: Family | Model,
    *,
    loss: Loss | None = None,
    penalty: Penalty | Sequence[Penalty] = (),
    norm: int = 2,
    window: int | None = None,
    seed: int = 0,
) -> TrainingProblem:
    """State training in Pyomo; see `TrainingProblem`.

    Args:
        data: The training data.
        family: A family, for which `fit` gives the start and any setting left out; or a model to start from.
        loss: What an error costs. The square by default.
        penalty: L1, L2 or Bounds, or several. None by default; the paper has L2(0.01).
        norm: 1 puts absolute errors in place of the loss. With Bounds, a PWA model on lags is then a MILP.
        window: The length of the stretches of a free run that have an initial state of their own. By default a run.
        seed: For the fit that gives the start.
    """
    if norm not in (1, 2) or (norm == 1 and loss is not None):
        raise ValueError(f"norm must be 2, or 1 with no loss, not {norm!r}.")
    if family is None:
        raise TypeError("A training problem needs a family, such as PWA(pieces=3), or a model.")
    if isinstance(family, Model):
        start = family
    else:
        start = _with_all_pieces(
            fitted(task_of(data, family, loss, penalty, window=window, seed=seed), family, None, None).model, family
        )
    return TrainingProblem(task_of(data, start, loss, penalty, holdout=0.0, window=window), start, norm)


def fit_by_solver(fast: Fit, family: Family | None, task: Task, solver: str | Solver) -> Fit:
    """Solve the training problem from a fast fit. On HiGHS that is the 1-norm problem within bounds."""
    linear = isinstance(as_solver(solver), Highs)
    task = replace(
        task, holdout=0.0, data=fast.model.matched(task.data), scaling=(fast.model.inputs, fast.model.outputs)
    )
    problem = TrainingProblem(task, _with_all_pieces(fast.model, family), 1 if linear else 2)
    result = problem.solve(solver)
    if result.feasible and not result.success:
        warnings.warn(f"The model is the best that the solver had found when it stopped. {result}", stacklevel=3)
    if result.feasible:
        result.load()
    return Fit(problem.model(), fast.data, solution=result, findings=fast.findings)


def penalties_for(solver: str | Solver, family: Family | None, task: Task) -> tuple[Penalty, ...]:
    """The task's penalties, with bounds for HiGHS if it has none. Refuses early what HiGHS cannot take."""
    if not isinstance(as_solver(solver), Highs):
        return task.penalties
    if not isinstance(family, LaggedPWA) or task.loss != Squared():
        raise ValueError("HiGHS fits a PWA model on measured states or lags to absolute errors, and takes no loss.")
    if any(isinstance(penalty, L2) for penalty in task.penalties):
        raise ValueError("HiGHS cannot take an L2 penalty, which makes a mixed-integer QP. Use L1.")
    bounded = any(isinstance(penalty, Bounds) for penalty in task.penalties)
    return task.penalties if bounded else (*task.penalties, DEFAULT_BOUNDS)


def _with_all_pieces(model: Model, asked: Family | None) -> Model:
    """A fit drops idle pieces. Put back as many as were asked for, as copies a little below the first."""
    if not (isinstance(asked, PWA) and isinstance(model.family, PWA) and asked.pieces is not None):
        return model
    named = model.parameters
    counts = asked.piece_counts(len(model.outputs) + (model.family.states or 0))
    for i, pair in enumerate(counts):
        for side, count in zip(SIDES, pair, strict=True):
            kept = named[f"{side}{i}"]
            copies = np.repeat(kept[:1], count - len(kept), axis=0)
            copies[:, -1] -= 0.01 * np.arange(1, len(copies) + 1)
            named[f"{side}{i}"] = np.vstack([kept, copies])
    theta = np.concatenate([array.ravel() for array in named.values()])
    return replace(model, family=replace(model.family, pieces=counts), theta=theta, uncertainty=None)


def _child(block: Any, name: str) -> Any:
    block.add_component(name, pyo.Block())
    return block.component(name)


def _magnitude(block: Any, expression: Any) -> Any:
    """A variable that is |expression| wherever it is minimised. Unlike abs, it needs no pair."""
    block.size = pyo.Var(bounds=(0, None), initialize=abs(pyo.value(expression)))
    block.above = pyo.Constraint(expr=expression <= block.size)
    block.below = pyo.Constraint(expr=-block.size <= expression)
    return block.size
