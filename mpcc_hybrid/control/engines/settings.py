"""Settings of the solvers that are particular to control. `Ipopt`, `Highs` and `Scip` work on an OCP too."""

from dataclasses import dataclass

from mpcc_hybrid.signals.arrays import as_count, as_positive


@dataclass(frozen=True)
class SQP:
    """Sequential quadratic programming in the inputs, with the model's kinks kept exact.

    It takes linear constraints, a convex quadratic or piecewise-linear cost, and extra continuous variables.

    Attributes:
        max_iterations: For each start.
        tolerance: It stops when a step could lower the cost by no more than this share.
        starts: How many starts a solve without a guess tries on a nonlinear model.
    """

    max_iterations: int = 300
    tolerance: float = 1e-8
    starts: int = 12

    def __post_init__(self) -> None:
        as_count(self.max_iterations, "max_iterations")
        as_count(self.starts, "starts")
        as_positive(self.tolerance, "tolerance")


@dataclass(frozen=True)
class SLSQP:
    """SciPy's SLSQP on the simulated cost, with its exact gradient. Input bounds are the only constraints."""

    max_iterations: int = 200
    tolerance: float = 1e-9


@dataclass(frozen=True)
class DirectL:
    """SciPy's locally biased DIRECT, a global search without derivatives. Finite input bounds only."""

    max_evaluations: int = 5000
