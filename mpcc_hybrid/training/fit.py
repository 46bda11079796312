"""`fit`: from data and a family to a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from mpcc_hybrid.models.family import Family
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.arguments import task_of
from mpcc_hybrid.training.fitting import fitted
from mpcc_hybrid.training.objective.losses import Loss
from mpcc_hybrid.training.objective.penalties import Penalty
from mpcc_hybrid.training.result import Fit
from mpcc_hybrid.training.trainers.trainer import Trainer

if TYPE_CHECKING:
    from mpcc_hybrid.mpcc.solver import Solver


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
    solver: str | Solver | None = None,
    feedback: bool | None = None,
    at_rest: bool | None = None,
    noise: bool = True,
) -> Fit:
    """Learn a model of a plant, with a model of its disturbances.

    The log is first checked for feedback, outliers and a start at rest; see `Fit.findings`. Many candidates are then
    trained by successive halving. The simplest one within a standard error of the best is trained on all the data.

    Example:
        fit = mh.fit(mh.Dataset(u, y, dt=1.0))
        print(fit.findings, fit.model, fit.model.gains())

    Args:
        data: The training data.
        family: The structure of the model, or a model to continue from. Left out, it is searched for.
        loss: What an error costs. The square by default.
        penalty: One or several. Black boxes get an L2 penalty scaled to the noise, unless one is given.
        trainer: One, or several of which all but the last are warm starts. By default it suits the problem's size.
        starts: How many starting points. By default that depends on the family and the effort.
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
        feedback: Whether a controller moved the inputs. Models are then trained and chosen by their one-step prediction
            error alone. By default it is detected from the log.
        at_rest: Whether each run starts at rest, which fixes the initial state. By default it is detected.
        noise: False gives no noise model and no uncertainty, and trains by simulation error alone.
    """
    task = task_of(data, family, loss, penalty, trainer, effort, holdout, window, seed, feedback, at_rest, noise)
    if solver is None:
        return fitted(task, family, starts, workers)
    from mpcc_hybrid.training.problem import fit_by_solver, penalties_for

    structure = family.family if isinstance(family, Model) else family
    task = replace(task, penalties=penalties_for(solver, structure, task))
    return fit_by_solver(fitted(task, family, starts, workers), structure, task, solver)
