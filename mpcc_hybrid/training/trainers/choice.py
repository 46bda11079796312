"""Which trainers a problem gets."""

from mpcc_hybrid.training.objective import Objective
from mpcc_hybrid.training.trainers.newton import LevenbergMarquardt
from mpcc_hybrid.training.trainers.trainer import Trainer


def trainers_for(asked: tuple[Trainer, ...], objective: Objective) -> tuple[Trainer, ...]:
    """Those asked for, or the default for the problem's size."""
    return asked or (LevenbergMarquardt(),)
