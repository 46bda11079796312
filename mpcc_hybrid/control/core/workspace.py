"""The numbers that the compiled solver works on, and the terms that its modules use.

The plan is one vector z: the stages e_0..e_T (see `stage`), then the user's extra variables. The problem is

    minimise  f(z) + sum over groups of  cap * max(0, row_1(z), row_2(z), ...)

subject to the dynamics. Most often f is a convex quadratic and each row is affine; for the rest see `smooth`.

row        A function of z that should not be positive.
group      The rows under one max: the two sides of a bound, a 1-norm term, or the pieces of a max term.
cap        The weight of a group's exact penalty, and so the upper limit on the sum of its multipliers. That of a soft
           bound or a norm is its weight in the cost. That of a hard constraint is too high to be reached.
saturated  A group whose multipliers sum to its cap, so that its rows may be positive.
term       A max, min or abs in the model. Within a QP it is a group: its rows are its pieces less the selected one
           (their margins), and its cap is its weight in the costate. Two pieces that are equal are a tie.
static     The rows and groups of the Pyomo model. They come first, and then the terms, stage by stage.
channel    A state, an output or an input over the whole horizon, or an extra variable.
length     The scale of a group's rows, and `worth` the cost of moving them by that much; see `scaling`.
merit      The line search's function: f(z), plus the groups under a `penalty` that is just above their multipliers.
"""

from typing import Annotated, Any

import numba
import numpy as np

from mpcc_hybrid.mpcc.result import Status
from mpcc_hybrid.symbolic.jit.layers import Layered
from mpcc_hybrid.symbolic.jit.shared import Flags, Floats, Integers, Matrix, Positions, opener

SOFT, HARD, CLIPPED, FIXED = range(4)
"""Kinds of static group. The last two are hard as well. A clipped one limits a single input, given the one before,
and every rollout enforces it. No input can move a fixed one, so it is only checked."""

RUNNING, CERTIFIED, STATIONARY, STALLED, FAILED, DIVERGED, BAD_INPUT, UNBOUNDED = range(8)
"""Why the iterations stop."""

SUCCESS, OUT_OF_ITERATIONS, OUT_OF_TIME, INFEASIBLE, NO_MINIMUM, INVALID, BROKE_DOWN = range(7)
STATUSES = (
    *(Status.CONVERGED, Status.ITERATION_LIMIT, Status.TIME_LIMIT, Status.LOCALLY_INFEASIBLE, Status.UNBOUNDED),
    *(Status.INVALID_NUMBER, Status.FAILED),
)
"""How a solve or a step ends, in that order."""

FEASIBLE = 1e-7
"""A hard constraint holds if it is violated by no more than this share of its group's length."""

STATE = np.dtype(
    [
        ("objective", "f8"),  # of the plan: its `cost`, and its soft groups
        ("violation", "f8"),  # of its worst hard group, as a share of that group's length
        ("iterations", "i8"),
        ("max_iterations", "i8"),  # from one start
        ("all_iterations", "i8"),  # the most from all starts together
        ("deadline", "f8"),  # on the `clock`
        ("reserve", "f8"),  # the seconds that it takes to hand back a plan
        ("next_poll", "f8"),  # for Ctrl-C
        ("last_asked", "f8"),  # when `is_late` was
        ("late", "?"),
        ("piece", "i8"),  # of the work in `condensing`
        ("pieces_done", "i8"),
        ("working", "i8"),  # the size of the working set
        ("factorised", "?"),  # `basis` is orthonormal under the weights `factorised_for`
        ("singular", "?"),  # or cannot be made so
        ("has_stabiliser", "?"),
        ("best_objective", "f8"),  # of the plan in `best`
        ("cost", "f8"),  # f(z)
        ("unit", "f8"),  # the most that it costs to move one channel by its scale
        ("lightest", "f8"),  # and the least, among the channels that have a cost
        ("hard_force", "f8"),  # the cap of a hard group, times its length
        ("hardness", "f8"),  # by how much that has been raised
        ("shortfall", "f8"),  # the violations before that, of the plan that `best` then holds
        ("spread", "f8"),  # by how much the scales have grown since the start
        ("tolerance", "f8"),
        ("enough", "f8"),  # a fall in cost that counts as none
        ("resolution", "f8"),  # the same, without the allowance for rounding in the active rows
        ("force_noise", "f8"),  # a multiplier times a length that counts as zero, as a share of the group's worth
        ("damping", "f8"),  # a proximal term on the step, relative to the curvature of the cost
        ("least_damping", "f8"),
        ("easing", "f8"),  # a factor on all damping, lowered when a convex problem takes many iterations
        ("curved_damping", "f8"),  # that of a step with `second`
        ("predicted", "f8"),  # the fall in merit along the QP's step
        ("gap", "f8"),  # the QP's duality gap: how much more an exact solution might gain
        ("misfit", "f8"),  # the worst violation of a group, as a multiple of its tolerance
        ("left_over", "f8"),  # the same after the QP's step
        ("unsettled", "f8"),  # and of the groups that are below their caps
        ("refinements", "i8"),  # steps whose gain was too small for the merit to show
        ("within_reach", "f8"),  # the objective that the last QP with the least damping promised
        ("stuck_at", "f8"),  # the objective at which the `attempts` began
        ("attempts", "i8"),  # to get past a cusp
        ("widening", "i8"),  # which `width` is in use
        ("visits", "i8"),  # how many of `visited` are in use
        ("check_only", "?"),  # take no step
        ("unlimited", "?"),  # rollouts let the inputs pass their limits
        ("hard_ties", "?"),  # the QP may not cross a tie
        ("undamped", "?"),  # the damping was dropped at this plan
        ("curved", "?"),  # `second` is a part of the Hessian
        ("feedback", "?"),  # `gain` belongs to the QP's step
        ("interior", "?"),  # the interior-point method is running
        ("interior_solved", "?"),  # it solved the last QP that it was given in this solve
        ("has_basis", "?"),  # `basis` belongs to this linearisation
    ],
    align=True,
)

OUTCOME = np.dtype(
    [
        ("status", "i8"),
        ("objective", "f8"),
        ("iterations", "i8"),  # of all starts
        ("feasible", "?"),
        ("certified", "?"),
        ("refused", "?"),  # a number that was given is not finite
        ("worst", "i8"),  # the hard group that is violated most, or -1
        ("excess", "f8"),  # by how much
        ("violation", "f8"),  # the same as a share of its length, or 0 for a feasible plan
    ],
    align=True,
)

_CARRIED = ("pieces_done", "working", "factorised", "singular", "has_stabiliser")


class Workspace(Layered):
    """Sizes, compiled code and arrays. In a loop, `opened(address)` gives it."""

    state: Annotated[Any, numba.from_dtype(STATE)[::1]]
    outcome: Annotated[Any, numba.from_dtype(OUTCOME)[::1]]
    visited: Integers  # hashes of the regions that were tried since the cost last fell

    horizon: int
    n: int  # states
    m: int  # inputs
    p: int  # outputs
    size: int  # of a stage
    free: int  # inputs over the horizon that are not held, and extra variables
    damped: int  # those, and the states of an unstable model
    pieces: int  # margins of a stage
    terms: int  # max terms of a stage
    static_rows: int
    static_groups: int
    nonlinear_rows: int  # the first of the static ones
    affine: int  # whether the model is affine within each region, the rows too, and the cost quadratic
    invariant: int  # whether the solver for linear time-invariant problems is tried first
    fitted: int  # whether the model was fitted, and not given by hand
    coupled: int  # whether the Newton step is always dense
    rough: int  # whether the model has jumps, or roots of its kinks
    unstable: int  # whether a rollout without feedback may blow up
    explosive: int  # whether rounding errors alone may blow it up

    # Addresses of compiled code, or 0 for none. That of a stage comes with the constants that it takes first.
    data: int
    cost: int
    program_slopes: int
    step: int
    linearise: int
    backward: int
    forward: int
    adjoint: int
    second_order: int

    step_constants: Floats  # without code, [x+, y] at the origin
    linearise_constants: Floats
    backward_constants: Floats
    forward_constants: Floats
    adjoint_constants: Floats
    second_order_constants: Floats

    step_data: Floats  # `StepData.values`, and where its parts start
    x0_at: int
    reference_at: int
    previous_at: int
    disturbance_at: int
    disturbances: int
    offset_at: int
    parameters: Floats  # `Statement.settings`, and then the other mutable Params
    extras: Floats  # where the extra variables start
    shares: Matrix  # the other starts, as shares of `start_range`
    start_range: Floats
    kept_plan: Floats  # the best z of the starts so far

    # The distinct numbers that `data` gives, and which of them each entry of these arrays is.
    numbers: Floats
    q_number: Positions
    coefficient_number: Positions
    constant_number: Positions
    cap_number: Positions

    # The Hessian of f by entries. The first `damped` are on the diagonal, free variables first, and hold the damping.
    q_row: Positions
    q_column: Positions
    q_stage: Positions
    q_value: Floats
    quadratic: int  # how many are constant. The others are dense blocks; see `smooth`.
    block_sizes: Integers
    eigenvectors: Floats
    slot: Integers  # where each free input is among all inputs over the horizon

    # By channel: the states, the outputs, the inputs, and each extra variable. See `scaling`.
    channel: Positions  # of each entry of z
    typical: Floats  # its size as the model has it
    middle: Floats  # its mean in training, or 0
    smallest: Floats  # the least scale that it may have
    scale: Floats
    sized: Floats  # the scale that the present plan calls for
    inferred: Floats  # its size as other channels and the constraints suggest
    curving: Floats  # the cost's second derivative in it
    sloping: Floats  # the slope of the cost's linear and piecewise-linear terms
    mobility: Floats  # the inverse of the cost's curvature in it, with its effects on other channels
    floor: Floats  # its least damping
    reach: Matrix  # (states and outputs, inputs): how far a unit of an input moves it
    to_input: Matrix  # (inputs, outputs): the input that moves the outputs by a unit
    term_slopes: Matrix  # (terms, states and inputs)

    # Rows, in compressed form.
    row_start: Integers
    column: Positions
    coefficient: Floats
    constant: Floats
    group_of: Positions  # of a static row
    movable: Flags
    value: Floats  # at the plan
    trial_value: Floats
    level: Floats  # at the plan plus dz
    change: Floats  # along `direction`
    multiplier: Floats
    centre: Floats  # the multiplier of the last round
    kept: Floats  # a copy of the multiplier
    active: Flags  # whether it is in its group's active set
    selected: Floats  # 1 for the piece that a term takes

    # Stage t clips its inputs by the rows clip_row[clip_start[t]:clip_start[t + 1]], each through its clip_entry.
    clip_start: Integers
    clip_row: Integers
    clip_entry: Integers

    # Groups.
    group_start: Integers
    alike: Positions  # the first group with the same slopes in the same channels
    kind: Integers
    stage_of: Integers  # -1 if it spans distant stages
    cap: Floats
    penalty: Floats  # its weight in the merit: the cap, or less while that is above its multipliers
    length: Floats  # how much its rows change when the channels do by their scales
    worth: Floats  # what that costs
    stiffness: Floats
    count: Integers  # rows in the active set
    saturated: Integers
    mode: Integers  # the row of the piece that a term takes
    weight: Floats  # of a term, in the costate
    event: Floats
    spare: Floats  # see `interior`
    rise: Floats
    event_row: Integers
    waiting: Integers  # a list of groups
    width: Floats  # by term of a stage; see `Modes`
    promise: Floats  # by piece of a stage

    # Vectors like z.
    z: Floats
    trial: Floats
    best: Floats  # the best feasible plan so far
    gradient: Floats  # of f at z
    gradient_at: Positions  # the entries that f has
    trial_gradient: Floats  # in those, with f itself at the end
    dz: Floats  # the QP's step
    pull: Floats  # the gradient of f at z + dz
    total: Floats  # and of the groups too
    direction: Floats  # a Newton step from dz
    bend: Floats  # the Hessian of f times that

    # By stage, for the Riccati recursion and the costate.
    slopes: Floats  # see `Compact` for these five
    read: Positions
    computed: Positions
    source: Positions
    buffer: Floats
    slope_pitch: int  # from one stage's slopes to the next; 0 if they are the same
    transition: Floats  # the same as a whole matrix
    live: Floats
    hessian: Floats
    pitch: int  # of a stage's rows in that
    place: Positions  # the row of each entry of a stage
    stages_per_poll: int
    to_go: Matrix
    gain: Matrix
    move: Floats
    ds: Matrix
    input_gradient: Floats
    second: Matrix  # the upper triangle of the model's Hessian in the Lagrangian, by entries
    second_row: Integers
    second_column: Integers

    # For `condensing`: dz by the free variables, the Hessian times that, and the condensed system.
    stabiliser: Matrix  # like `gain`, the feedback in the basis; empty if it needs none
    basis_row: Positions  # of each entry of z
    used: Positions  # the entries of z that the cost or a row has. Their rows come first.
    begins: Positions  # for each of those rows
    nonzero_from: Positions  # the same by its numbers
    wide: int  # `free`, rounded up to whole vectors
    by_row: Floats
    basis: Matrix
    image: Matrix
    dense: Matrix
    least: Floats
    reduced: Floats

    # For `dual` and `working_set`: by static row, and then by row of the working set.
    factorised_for: Floats  # the first `numbers`, on which the Hessian and the rows' coefficients depend
    dual: Floats
    standing: Integers
    candidate: Integers
    member: Integers
    member_from: Integers  # its first nonzero in v
    pool_slot: Integers
    residual: Floats
    pending: Floats  # the change of its multiplier that `reduced` does not have yet
    panel: Floats
    gram: Matrix

    def forget(self) -> None:
        """Zero all that solves have left here. The next one factorises anew."""
        for array, values in self._fresh:
            array[...] = 0 if values is None else values

    def remember(self) -> None:
        """Note what `forget` goes back to: the arrays as they are, but for the numbers that Python keeps current."""
        live = (self.state, self.outcome, self.step_data, self.parameters)
        arrays = [a for a in vars(self).values() if isinstance(a, np.ndarray) and not any(a is b for b in live)]
        large = (self.basis, self.image, self.dense, self.hessian)
        self._fresh = [(a, None if any(a is b for b in large) or not a.any() else a.copy()) for a in arrays]
        self._fresh += [(self.state[name], None) for name in (*_CARRIED, "has_basis")]


opened = opener(Workspace)
