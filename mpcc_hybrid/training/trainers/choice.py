"""Which trainers a problem gets."""

from mpcc_hybrid.training.objective.objective import Objective
from mpcc_hybrid.training.trainers.admm import ADMM
from mpcc_hybrid.training.trainers.lbfgs import LBFGS
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt, Newton
from mpcc_hybrid.training.trainers.thresholds import WithScans, scanned_in
from mpcc_hybrid.training.trainers.trainer import Trainer

LARGE = 1_000_000
"""Above this many outputs times parameters squared, which is what a sample costs in a Gauss-Newton matrix."""


def trainers_for(asked: tuple[Trainer, ...], objective: Objective) -> tuple[Trainer, ...]:
    """Those asked for, or the default for the problem's size. Under a sparse penalty, Newton steps go inside ADMM."""
    large = objective.equations.outputs * objective.count**2 > LARGE
    trainers = asked or ((LBFGS(),) if large else (LevenbergMarquardt(),))
    if objective.regulariser.sparse.any():
        trainers = tuple(ADMM(t, iterations=t.iterations) if isinstance(t, Newton) else t for t in trainers)
    return (*trainers[:-1], WithScans(trainers[-1].iterations, trainers[-1])) if scanned_in(objective) else trainers
