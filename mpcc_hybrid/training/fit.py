"""`fit`: from data and a family to a model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mpcc_hybrid.estimation.score import Score, evaluate
from mpcc_hybrid.models.families.linear import Linear
from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count, as_positive
from mpcc_hybrid.signals.channels import channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.candidate import Candidate
from mpcc_hybrid.training.data.excitation import input_warnings
from mpcc_hybrid.training.jobs import Pool, pool_of
from mpcc_hybrid.training.objective.losses import CrossEntropy, Loss, Squared
from mpcc_hybrid.training.objective.penalties import Penalty
from mpcc_hybrid.training.pwa.fit import best_pwa, finish_pwa, is_lagged_pwa
from mpcc_hybrid.training.search.consensus import steadied
from mpcc_hybrid.training.search.leaderboard import Field
from mpcc_hybrid.training.search.race import race, starts_of
from mpcc_hybrid.training.search.search import search
from mpcc_hybrid.training.task import MIN_SAMPLES, Task
from mpcc_hybrid.training.trainers.trainer import Trainer

if TYPE_CHECKING:
    import pandas as pd

    from mpcc_hybrid.mpcc.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """What `fit` found.

    Attributes:
        model: The model.
        data: What it was fitted to.
        held_out_error: What picked it: the mean loss per standardised output in free runs over samples that
            training had not seen yet. For the squared loss that is about 1 - R2. NaN if none were held out.
        history: The training objective after each iteration of the start that won.
        ranking: The models that a search compared, or None if the family was given.
        solution: The status, objective and proof from a `solver`, or None if there was none.
    """

    model: Model
    data: Dataset
    held_out_error: float = math.nan
    history: Array = field(default_factory=lambda: np.empty(0))
    ranking: pd.DataFrame | None = None
    solution: Result | None = None

    @cached_property
    def score(self) -> Score:
        """The model's free run over the data that it was fitted to: `evaluate(fit.model, fit.data)`."""
        return evaluate(self.model, self.data)

    def __repr__(self) -> str:
        return f"Fit({self.model.family}, training BFR {self.score.bfr:.4g}, held-out error {self.held_out_error:.3g})"


def fit(
    data: Dataset,
    family: Family | Model | None = None,
    *,
    loss: Loss | None = None,
    penalty: Penalty | Sequence[Penalty] = (),
    trainer: Trainer | Sequence[Trainer] = (),
    starts: int | None = None,
    window: int | None = None,
    holdout: float = 0.2,
    effort: float = 1.0,
    workers: int | str | None = None,
    seed: int = 0,
    solver: Any = None,
) -> Fit:
    """Learn a model by minimising its simulation error.

    Several starts race, and the one with the best free run on held-out blocks of the data wins. It is then trained
    on all the data.

    Args:
        data: The training data.
        family: The structure of the model, or a model to train on from. Left out, it is searched for.
        loss: What an error costs. The square by default.
        penalty: One or several. Black-box families get an L2 penalty that follows the noise, unless one is given.
        trainer: One, or several of which all but the last are warm starts. By default it suits the problem's size.
        starts: How many. By default it follows the family and the effort.
        window: The length of the stretches that are simulated from an initial state of their own. By default they
            grow as training goes on.
        holdout: The share of the samples that is held out.
        effort: Above 1 gives more starts and iterations, and below 1 fewer.
        workers: How many jobs run at once, by default one for each core; or the address of a Dask scheduler, whose
            workers then run them. It does not change the result.
        seed: The same seed gives the same model.
        solver: "ipopt", "highs" or a solver object, to go on from that model and solve `training_problem`. HiGHS
            finds the least absolute one-step error of a PWA model on a few dozen samples, within the `Bounds` among
            the penalties, or else with standardised parameters from -10 to 10.
    """
    task = task_of(data, family, loss, penalty, trainer, effort, holdout, window, seed)
    given = family if isinstance(family, Model) else None
    family = family.family if isinstance(family, Model) else family
    if solver is not None:
        from mpcc_hybrid.training.problem import fit_by_solver, penalties_for

        task = replace(task, penalties=penalties_for(solver, family, task))
        settings: dict[str, Any] = {"loss": loss, "penalty": task.penalties, "trainer": trainer, "starts": starts}
        settings |= {"window": window, "holdout": holdout, "effort": effort, "workers": workers, "seed": seed}
        return fit_by_solver(fit(data, given or family, **settings), family, task, solver)
    starts = None if starts is None else as_count(starts, "starts")
    for message in input_warnings(task.samples.u, task.data.input_names):
        warnings.warn(message, stacklevel=2)
    with pool_of(workers) as pool:
        if family is None:
            return _fit_of_search(task, search(task, starts, pool))
        if given:
            found = fit_of(task, race(task, [Candidate(task.equations(family), given.theta.copy())], pool))
            return replace(found, model=replace(found.model, ignored=(*given.ignored, *found.model.ignored)))
        return fit_of(task, best_of(task, family, starts, pool))


def task_of(
    data: Dataset,
    family: Family | Model | None,
    loss: Loss | None = None,
    penalty: Penalty | Sequence[Penalty] = (),
    trainer: Trainer | Sequence[Trainer] = (),
    effort: float = 1.0,
    holdout: float = 0.2,
    window: int | None = None,
    seed: int = 0,
) -> Task:
    """The checked arguments of `fit`."""
    if not isinstance(data, Dataset):
        raise TypeError(f"Expected a Dataset, not {type(data).__name__}. Make one with Dataset(u, y, dt) or read.")
    if not isinstance(family, Family | Model | None):
        raise TypeError(f"Expected a family such as PWA() or Linear(states=2), or a model, not {family!r}.")
    if isinstance(holdout, bool) or not isinstance(holdout, Real) or not 0 <= float(holdout) <= 0.5:
        raise ValueError(f"holdout must be a share from 0 to 0.5, not {holdout!r}.")
    given = family if isinstance(family, Model) else None
    family = family.family if isinstance(family, Model) else family
    task = Task(
        given.matched(data) if given else data,
        _all_of(Loss, loss or (CrossEntropy() if family and family.binary else Squared()), "loss")[0],
        _all_of(Penalty, penalty, "penalty"),
        _all_of(Trainer, trainer, "trainer"),
        as_positive(effort, "effort"),
        holdout,
        None if window is None else as_count(window, "window", 2),
        as_count(seed, "seed", 0),
        (given.inputs, given.outputs) if given and given.family.scaled else None,
    )
    if family and family.binary and not isinstance(task.loss, CrossEntropy):
        raise ValueError(f"{family} predicts probabilities, so its loss is CrossEntropy and not {task.loss}.")
    _check_data(task)
    return task


def best_of(task: Task, family: Family, starts: int | None, pool: Pool) -> Candidate:
    """The winner of a race of starts of one family."""
    if is_lagged_pwa(family):
        return best_pwa(task, family, starts, pool)
    if not task.affords(family) and not task.penalties:
        raise ValueError(
            f"Too few samples: {family} has {task.equations(family).parameters} parameters, and the data have "
            f"{len(task.data)} samples."
        )
    count = starts or math.ceil((3 if isinstance(family, Linear) else 8) * math.sqrt(task.effort))
    return race(task, starts_of(task, family, count, pool), pool)


def fit_of(task: Task, winner: Candidate, rivals: Field | None = None) -> Fit:
    """The result of a fit, once its winner has been trained on all samples. A search has `rivals`."""
    if is_lagged_pwa(winner.family):
        final = finish_pwa(task, winner)
    else:
        final = steadied(task, task.finish(winner), rivals.candidates, rivals.pool) if rivals else task.finish(winner)
    assert final.model is not None
    error = winner.error if len(task.samples.held_out) else math.nan
    return Fit(task.reduced(final.model), task.data, error, np.array(final.history))


def _fit_of_search(task: Task, rivals: Field) -> Fit:
    """Ctrl-C during the last training gives the model as it was chosen."""
    winner, ranking = rivals.choice(), rivals.ranking()
    try:
        return replace(fit_of(task, winner, rivals), ranking=ranking)
    except KeyboardInterrupt:
        warnings.warn("The last training was interrupted: the model has not seen the held-out samples.", stacklevel=3)
        assert winner.model is not None
        return Fit(winner.model, task.data, winner.error, np.array(winner.history), ranking)


def _all_of(kind: type, given: Any, what: str) -> tuple[Any, ...]:
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{what} must be a {kind.__name__} of mpcc_hybrid, not {item!r}.")
    return items


def _check_data(task: Task) -> None:
    y, outputs = task.data.stacked()[1], channels_of(task.data)[1]
    for name, column, low, high in zip(outputs.names, y.T, outputs.low, outputs.high, strict=True):
        if (count := np.count_nonzero(~np.isnan(column))) < MIN_SAMPLES:
            raise ValueError(f"Too few samples: the output {name!r} has {count}, and a fit needs {MIN_SAMPLES}.")
        if high - low <= 1e-14 * abs(high):
            raise ValueError(f"The output {name!r} is constant at {low:g}, so there is nothing to learn from it.")
        if isinstance(task.loss, CrossEntropy) and (low < 0 or high > 1):
            raise ValueError(f"CrossEntropy is for outputs of 0 and 1, but {name!r} goes from {low:g} to {high:g}.")
