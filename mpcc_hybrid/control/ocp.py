"""The optimal control problem: its options, and the way to its solvers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pyomo.core import ConcreteModel
from pyomo.core.base.expression import ExpressionData
from pyomo.core.expr import NumericValue

from mpcc_hybrid.control.plan import Plan
from mpcc_hybrid.control.prepared import PreparedOCP, SolveOptions
from mpcc_hybrid.control.problem import changes, options
from mpcc_hybrid.control.problem.copying import Independent
from mpcc_hybrid.control.problem.dynamics import Dynamics
from mpcc_hybrid.control.problem.options import BoundPair, ChannelNames, PerChannel, PerStep
from mpcc_hybrid.control.problem.scales import SCALING_HORIZON, Scales
from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.switches import Switches
from mpcc_hybrid.control.session import Session
from mpcc_hybrid.control.solvers import SolverChoice
from mpcc_hybrid.control.tuning.candidates import Given
from mpcc_hybrid.control.tuning.settings import (
    LeftOut,
    Tuning,
    chosen,
    refuse_unstable,
    scaled_weights,
    tuning_of,
)
from mpcc_hybrid.control.tuning.tuner import Tuner
from mpcc_hybrid.models.export.pyomo_block import Formulation
from mpcc_hybrid.models.family import MAX_STATES
from mpcc_hybrid.models.lc.qp_layer import to_lc
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.models.system import System
from mpcc_hybrid.models.wrappers.delay import with_dead_time
from mpcc_hybrid.signals.arrays import Array, as_count, as_positive
from mpcc_hybrid.signals.dataset import same_rate

MAX_HORIZON = 10_000


class OCP(Independent):
    """An optimal control problem on a model. Solve it once with `solve`, or at every sample with an `MPC`.

    With `norm=2`, the inputs u[0..T-1] minimise

        sum over t = 1..T of    output_weight * (y[t] - r[t])^2
        + sum over t = 0..T-1 of  input_weight * (u[t] - input_target)^2 + move_weight * (u[t] - u[t-1])^2
        + sum over t = 0..T-1 of  price[t] * u[t]
        + terminal_weight * (y[T] - r[T])^2 + the penalty on soft bounds + the costs that were added.

    With feedthrough, y[0] is bounded too and compared with r[1], and y[T] is the output under the last input.

    An option is in the user's units. It is a number, a list with one per channel, or a dictionary by channel name.
    Bounds are a pair (lower, upper) of those or a dictionary of pairs, with None or 1e20 for no bound. Below, a scale
    is a channel's standard deviation in training; it is squared only with `norm=2`. A model given by hand has its
    scales from its gains: a step of an input's scale moves the outputs by theirs within the horizon. The scale of a
    single output is 1, and that of an output with an `output_weight` is the error that costs 1.

    `price`, `u_bounds`, `y_bounds` and `x_bounds` may have a row for each step: for u[0..T-1], and for y and x[1..T].
    The four weights may be full matrices. With a price, those that are left out count only once there is a reference.

    The horizon and the move weights that are left out follow from the model: they give the quickest loop that keeps a
    robustness margin and a calm input. `tuning` has the values.

    Args:
        model: A model of any family, or an `LCModel`.
        horizon: T, in samples. If it is left out, it is chosen, along with `blocks` and `terminal_weight` if they are.
        response_time: The time in which an output is to make 90 % of a set-point step, in the units of `dt`. It sets
            the move weights in place of the margins. A longer one gives a calmer and more robust loop.
        output_weight: 1 / scale^2 by default. An output of weight 0 is only bounded, not tracked.
        input_weight: 0 by default, or 0.01 / scale^2 for an input that has a target.
        move_weight: Chosen by default, or 0.01 / scale with another norm than 2. Without `u_prev` the first move is
            free.
        terminal_weight: More weight on y[T]; 0 by default if the horizon is given.
        input_target: Where `input_weight` pulls an input; 0 by default.
        price: The cost of a unit of an input for one sample. It may be negative.
        u_bounds: Always hard.
        move_limit: The greatest |u[t] - u[t-1]|. Always hard.
        y_bounds: Soft unless `soft` says otherwise; `plan.excess` says by how much they are exceeded.
        soft: Whether the bounds of each output are soft.
        excess_weight: The cost of a unit of excess for one sample. By default so high that a soft bound is
            exceeded only when it must be.
        x_bounds: Soft bounds on the states, whose names are `model.state_names`.
        x_excess_weight: The same as `excess_weight`, for those.
        terminal_bounds: Hard bounds on y[T].
        terminal_constraint: Whether y[T] must equal r[T], for each output that is tracked.
        blocks: Lengths of the stretches over which inputs are held, such as (1, 2, 7), or a number of free moves.
            The last stretch lasts to the end of the horizon.
        disturbances: The model's inputs that are measured and not moved. They are in no `u`.
        dead_time: Samples by which each of the model's inputs acts later than the model says.
        on_off: Inputs that are at one of their two bounds, by default 0 and 1.
        levels: For each input that moves in steps, its values, as in {"fan": [0, 0.5, 1]}. It is off at the lowest.
        min_on: The fewest samples for which such an input stays on. A controller counts on from step to step.
        min_off: The same for staying off.
        norm: 2; 1 for absolute values in place of squares; or inf for the greatest of them in each sum's term.
        form: "chain" for one pair per two-way max, or "paper" for the linear complementarity form (7).

    Attributes:
        model: The model, with any `dead_time` in its state.
        given_model: The model as it was given.
        horizon: T, whether given or chosen.
        input_names: The manipulated inputs, in the order of every `u`.
        output_names: The outputs, in the order of every `y` and `reference`.

    Examples:
        >>> model = mh.LinearModel(0.9, 0.1, 1)
        >>> ocp = mh.OCP(model, u_bounds=(0, 100), y_bounds=(None, 60))
        >>> plan = ocp.solve([50], reference=55, u_prev=50)
    """

    def __init__(
        self,
        model: System,
        horizon: int | None = None,
        *,
        response_time: float | None = None,
        output_weight: PerChannel = None,
        input_weight: PerChannel = None,
        move_weight: PerChannel = None,
        terminal_weight: PerChannel = None,
        input_target: PerChannel = None,
        price: PerStep = None,
        u_bounds: BoundPair = None,
        move_limit: PerChannel = None,
        y_bounds: BoundPair = None,
        soft: PerChannel = True,
        excess_weight: PerChannel = None,
        x_bounds: BoundPair = None,
        x_excess_weight: PerChannel = None,
        terminal_bounds: BoundPair = None,
        terminal_constraint: bool = False,
        blocks: int | Sequence[int] | None = None,
        disturbances: ChannelNames = (),
        dead_time: PerChannel = 0,
        on_off: ChannelNames = (),
        levels: Mapping[str, ArrayLike] | Mapping[int, ArrayLike] | None = None,
        min_on: PerChannel = None,
        min_off: PerChannel = None,
        norm: float = 2,
        form: str = "chain",
    ) -> None:
        if not isinstance(model, System):
            raise TypeError(f"OCP needs a model, such as fit.model, not {type(model).__name__}.")
        if horizon is not None and as_count(horizon, "horizon") > MAX_HORIZON:
            raise ValueError(f"The horizon is {horizon:,}, and the limit is {MAX_HORIZON:,}.")
        if norm not in (1, 2, np.inf, "inf"):
            raise ValueError(f"norm must be 1, 2 or inf, not {norm!r}.")
        super().__init__()
        self.norm, self.form = float(norm), form
        self.given_model: Any = model
        moves, covered = (None, 1) if blocks is None else options.move_steps(blocks, horizon or MAX_HORIZON)
        self.dead_time = _dead_time(dead_time, model.input_names)
        self.model = _delayed(model, self.dead_time)
        dynamics = self.dynamics = Dynamics(
            self.model, options.positions(disturbances, model.inputs.names, "disturbances")
        )
        self.input_names, self.output_names = dynamics.input_names, dynamics.output_names
        inputs, outputs = self.input_names, self.output_names
        switches = Switches.of(inputs, on_off, levels, min_on, min_off)
        self.on_off, cross = switches.inputs, {}
        output_weight, cross["output"] = options.split_matrix(output_weight, outputs, "output_weight")
        terminal_weight, cross["terminal"] = options.split_matrix(terminal_weight, outputs, "terminal_weight")
        input_weight, cross["input"] = options.split_matrix(input_weight, inputs, "input_weight")
        move_weight, cross["move"] = options.split_matrix(move_weight, inputs, "move_weight")
        self.soft = np.flatnonzero(options.per_channel(soft, self.output_names, 1, "soft")).tolist()
        self._solvers: dict[str, tuple[Session, PreparedOCP]] = {}
        power = 2 if self.norm == 2 else 1
        weighted = _costing_one(output_weight, terminal_weight, self.output_names, power)
        span = int(horizon or SCALING_HORIZON + dynamics.n)
        scales = Scales.of(dynamics, span, weighted)
        u_bounds = options.bounds(u_bounds, inputs, (-np.inf, np.inf), "u_bounds", horizon or 0)
        unbounded = np.isinf(options.envelope(*u_bounds)).all(axis=0)
        u_bounds = tuple(
            np.where(unbounded, *pair) for pair in zip(switches.default_bounds(dynamics.m), u_bounds, strict=True)
        )
        self.tuner = Tuner(dynamics, scales, options.envelope(*u_bounds))
        has_target = np.isfinite(options.per_channel(input_target, inputs, np.inf, "input_target"))
        given = Given(
            None if horizon is None else span,
            moves,
            options.weights(output_weight, outputs, 1 / scales.y**power, "output_weight"),
            options.left_out_or_weights(terminal_weight, outputs, "terminal_weight"),
            options.left_out_or_weights(move_weight, inputs, "move_weight"),
            options.weights(input_weight, inputs, 0.01 * has_target / scales.u**power, "input_weight"),
            shortest=covered,
            response_time=None
            if response_time is None
            else as_positive(response_time, "response_time") / self.model.dt,
            every_step=move_limit is not None or bool(switches),
            terminal_constraint=bool(terminal_constraint),
        )
        weights = chosen(self.tuner, given, power)
        if horizon is None and blocks is None and (price is not None or switches):  # These act at every step.
            weights = weights._replace(moves=np.arange(weights.horizon))
        self.horizon, self.moves = weights.horizon, weights.moves
        after = np.isnan(given.terminal) * weights.terminal / np.where(weights.output, weights.output, 1.0)
        self.left_out = LeftOut(after, given.response_time)
        scales = replace(scales, growth=scales.growth * self.horizon / span)
        statement = self.statement = Statement(
            dynamics, scales, self.horizon, self.norm, _formulation(self.model, form), switches, self.soft
        )
        statement.put(
            output_weight=weights.output,
            terminal_weight=weights.terminal,
            input_weight=weights.input,
            move_weight=weights.move,
            input_target=np.zeros(dynamics.m),
            excess_weight=np.zeros(dynamics.p),
            excess_share=1 / scales.y,
            output_chosen=np.isnan(weighted) & np.isnan(given.terminal) & (not terminal_constraint),
            move_chosen=np.isnan(given.move),
        )
        values = {f"{kind}_cross": matrix for kind, matrix in cross.items() if matrix is not None}
        rest: dict[str, Any]
        rest = {"input_target": input_target, "price": price, "move_limit": move_limit, "excess_weight": excess_weight}
        rest |= {"u_bounds": u_bounds, "y_bounds": y_bounds, "x_bounds": x_bounds, "terminal_bounds": terminal_bounds}
        values |= changes.read(statement, rest | {"x_excess_weight": x_excess_weight}, values)
        statement.change(values | _chosen_terminal(values | {"output_weight": weights.output}, after, statement))
        if terminal_constraint:
            statement.add_terminal_equality(np.flatnonzero(self.tracked).tolist())
        if held := np.setdiff1d(np.arange(self.horizon), self.moves).tolist():
            statement.add_blocks(held)
        if switches:
            switches.state(statement.model, statement.steps)

    @property
    def pyomo(self) -> ConcreteModel:
        """The Pyomo model, with `u[t, j]`, `x[t, i]` and `y[t, i]`. Add any variable or constraint to it."""
        statement = self.statement
        with statement.lock:
            statement.block.fill()
            statement.shared = True
        return statement.model

    def update(self, *, model: System | None = None, **given: Unpack[changes.Changes]) -> None:
        """Change weights, `input_target`, `price`, bounds or `move_limit`, given as to the constructor.

        Solvers and controllers follow at no cost, except on the first use of a kind of option. Channels that a
        dictionary leaves out stay as they are, and so does an option that is None. A refused call changes nothing.

        A new `model` must have the same channels and sample time. The horizon, the blocks and your own constraints
        stay, and move weights that were left out are chosen again.
        """
        statement = self.statement
        with statement.lock:
            values = changes.read(statement, given, {})
            left_out = self._still_left_out(values, given.get("terminal_weight"))
            values |= _chosen_terminal(values, left_out.terminal, statement)
            if model is not None:
                if any(name.startswith("x_") for name in values):
                    raise ValueError("Change the model and the options on its states in separate calls.")
                values["move_weight"] = self._swap(model, values, left_out)
            self.left_out = left_out
            statement.change(values)

    def add_cost(self, expression: NumericValue | float) -> ExpressionData:
        """Add a Pyomo expression to the cost. Returns it as a named expression; `.expr = 0` takes it out again."""
        m = self.pyomo
        index = len(m.added_cost)
        m.added_cost[index] = expression
        m.cost.expr = m.cost.expr + m.added_cost[index]
        return m.added_cost[index]

    def prepare(self, solver: SolverChoice = None) -> PreparedOCP:
        """A solver for many solves. It follows later changes of the Pyomo model.

        Args:
            solver: "sqp", "search", "ipopt", "highs", "scip", "slsqp", "direct", or a solver object. By default
                "search" for switched inputs and jumps, "sqp" where it applies, a mixed-integer solver for other
                integer variables, and otherwise "ipopt".
        """
        return PreparedOCP(Session(self.statement, solver))

    def solve(self, x0: ArrayLike | None = None, *, solver: SolverChoice = None, **given: Unpack[SolveOptions]) -> Plan:
        """Solve once from the state x0, and load a feasible plan into the Pyomo model.

        `solver` is as for `prepare`. The other keywords, such as `reference` and `u_prev`, are those of
        `PreparedOCP.solve`.
        """
        key = repr(solver)
        with self.lock:
            if key not in self._solvers:
                session = Session(self.statement, solver)
                self._solvers[key] = session, PreparedOCP(session)
            session, prepared = self._solvers[key]
            plan = prepared.solve(x0, **given)
            if plan.feasible:
                session.load(plan)
        return plan

    @property
    def tuning(self) -> Tuning:
        """The horizon, the blocks and the weights as they are now, whether given or chosen."""
        return tuning_of(self.tuner, self.statement, self.moves)

    @property
    def tracked(self) -> NDArray[np.bool_]:
        """Whether each output has a weight."""
        return self.statement.tracked

    def __repr__(self) -> str:
        return f"OCP({self.model!r}, horizon={self.horizon}, norm={self.norm:g})"

    def _still_left_out(self, values: dict[str, Array], terminal_weight: PerChannel) -> LeftOut:
        """After an update with these values of Params, in which that option was given so."""
        (terminal, response_time), names = self.left_out, self.output_names
        if terminal_weight is not None:
            diagonal = options.split_matrix(terminal_weight, names, "terminal_weight")[0]
            terminal = terminal * np.isnan(options.left_out_or_weights(diagonal, names, "terminal_weight"))
        return LeftOut(terminal, response_time if np.any(values.get("move_chosen", True)) else None)

    def _swap(self, given_model: Any, values: dict[str, Array], left_out: LeftOut) -> Array:
        """Put another model in, under the settings as `values` change them. Returns the move weights for it."""
        statement, old = self.statement, self.given_model
        if not isinstance(given_model, System):
            raise TypeError(f"OCP needs a model, such as fit.model, not {type(given_model).__name__}.")
        ports = [(list(each.input_names), list(each.output_names)) for each in (old, given_model)]
        if ports[0] != ports[1] or not same_rate(old.dt, given_model.dt):
            raise ValueError(
                f"The new model must have the inputs and outputs {ports[0]} and dt={old.dt:g}, not {ports[1]} and "
                f"dt={given_model.dt:g}."
            )
        model, power = _delayed(given_model, self.dead_time), 2 if self.norm == 2 else 1
        now = {name: values.get(name, statement.get(name)) for name in (*changes.WEIGHT_NAMES, "u_min", "u_max")}
        dynamics = Dynamics(model, self.dynamics.measured)
        if isinstance(model, Model):
            dynamics.check_reach(self.horizon)
        weighted = _costing_one(now["output_weight"], now["terminal_weight"], self.output_names, power)
        tuner = Tuner(
            dynamics, Scales.of(dynamics, self.horizon, weighted), options.envelope(now["u_min"], now["u_max"])
        )
        move = np.where(values.get("move_chosen", statement.get("move_chosen")), np.nan, now["move_weight"])
        given = Given(self.horizon, self.moves, now["output_weight"], now["terminal_weight"], move, now["input_weight"])
        given = given._replace(terminal_constraint=statement.has("terminal"), response_time=left_out.response_time)
        weights = chosen(tuner, given, power)
        refuse_unstable(tuner, scaled_weights(tuner, statement, weights))
        statement.swap(dynamics, tuner.scales, _formulation(model, self.form))
        self.given_model, self.model, self.dynamics, self.tuner = given_model, model, dynamics, tuner
        return weights.move


def _chosen_terminal(values: dict[str, Array], after: Array, statement: Statement) -> dict[str, Array]:
    """A terminal weight that was chosen stands for `after` more samples under the output weights among these values."""
    if "output_weight" not in values or not after.any():
        return {}
    terminal = values.get("terminal_weight", statement.get("terminal_weight"))
    found = {"terminal_weight": np.where(after, after * values["output_weight"], terminal)}
    if "output_cross" in values:
        found["terminal_cross"] = values["output_cross"] * np.sqrt(np.outer(after, after))
    return found


def _dead_time(dead_time: Any, names: Sequence[str]) -> list[int]:
    delays = options.weights(dead_time, names, 0, "dead_time")
    if (delays % 1).any():
        raise ValueError(f"dead_time counts whole samples, not {dead_time!r}.")
    if delays.sum() > MAX_STATES:
        raise ValueError(f"dead_time adds {delays.sum():,.0f} states, and the limit is {MAX_STATES:,}.")
    return delays.astype(int).tolist()


def _delayed(model: Any, delays: list[int]) -> Any:
    if any(delays) and not isinstance(model, Model):
        raise ValueError("dead_time needs a model of a family. Put the delay into the states of an LC model.")
    return with_dead_time(model, delays)


def _costing_one(output_weight: Any, terminal_weight: Any, names: Sequence[str], power: int) -> Array:
    """The error at which each output costs 1: NaN if its weight is left out, and infinite if that is 0."""
    weight = options.per_channel(output_weight, names, -1.0, "output_weight")
    weight = np.where(weight == 0, options.weights(terminal_weight, names, 0, "terminal_weight"), weight)
    with np.errstate(divide="ignore"):
        return np.where((weight >= 0) & (weight < np.inf), weight, np.nan) ** (-1 / power)


def _formulation(model: Any, form: str) -> Formulation | None:
    """None is the chain, which is made when it is needed."""
    if form not in ("chain", "paper"):
        raise ValueError(f"form must be 'chain' or 'paper', not {form!r}.")
    if not isinstance(model, Model):
        return model.step
    return None if form == "chain" else to_lc(model).step
