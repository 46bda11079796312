"""The Pyomo model of an OCP, less its dynamics, in the symbols of the solver's plan."""

from operator import attrgetter

import casadi as ca
import numpy as np
from pyomo.mpec import Complementarity

from mpcc_hybrid.control.problem.statement import Statement
from mpcc_hybrid.control.problem.step_data import StepData
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.mpcc.problem.reading import read_problem
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.symbolic.from_pyomo import UnsupportedError
from mpcc_hybrid.symbolic.tape import take

_VALUE = attrgetter("_value")


class NotForSqpError(UnsupportedError):
    """A part of an OCP that `sqp` cannot take."""

    def __init__(self, what: str, instead: str = "solver='ipopt'") -> None:
        super().__init__(f"The sqp solver cannot take {what}. Use {instead}.")
        self.what = what


class Reading:
    """One reading of the Pyomo model. `watch.changed()` tells when another is needed.

    Attributes:
        stages: The symbols of the stages e_0..e_T.
        extras: The symbols of the user's variables, and then of one for each abs, max or min of variables.
        extra_variables: The Pyomo variables of the first of those.
        extra_sources: The component that each of them comes from.
        step_data: The symbols of `StepData.values`, less the guess.
        parameters: Those of `Statement.settings` and the other mutable Params, which are `parameter_objects`.
        cost: To be minimised. The objective is `sense` times it.
        weights: The symbols of the OCP's own weights.
        symbols: All of them, as one column.
        lower, body, upper: The constraints and bounds. Each abs, max or min is relaxed to two of them.
        sources: The constraint that each of those comes from, or with `is_bound` the variable.
    """

    def __init__(self, statement: Statement, data: StepData, relaxed: bool) -> None:
        m, dynamics, horizon = statement.model, statement.dynamics, statement.horizon
        if not isinstance(dynamics.model, Model):
            raise NotForSqpError("an LC model")
        if statement.block.edited():
            raise NotForSqpError("a change inside the block `dynamics`")
        ports, own = [*m.x.values(), *m.y.values(), *m.u.values()], data.parameters(m)
        # Without these constraints a switched input moves freely between its levels.
        switching = [m.switching] if relaxed and statement.switches and not statement.switches.edited(m) else []
        with statement.block.unnoticed():
            problem = read_problem(
                m, skip=[m.dynamics, *switching], parameters=own + statement.settings(), variables=ports
            )
        self.has_integers = bool(problem.integer.any())
        if self.has_integers and not relaxed:
            name = problem.variable_name(int(problem.integer.argmax()))
            raise NotForSqpError(f"the integer variable {name}", "solver='search', 'scip', or 'highs' with norm=1")
        for pair in problem.pairs:
            if pair.ctype is Complementarity:
                raise NotForSqpError(f"the complementarity pair {pair.name}")
        if problem.jumps:
            raise NotForSqpError(f"the condition on a variable in {problem.jumps[0].name}")
        self._problem, self.watch = problem, problem.watch
        self.cost, self.sense = problem.f, problem.sense
        self.step_data, self.parameters = ca.vertsplit(problem.p, [0, len(own), problem.p.numel()])
        self.parameter_objects, self.extra_variables = problem.parameters[len(own) :], problem.variables[len(ports) :]
        for variable in self.extra_variables:
            if variable.parent_block().parent_block() is m.dynamics:
                raise NotForSqpError(f"{variable.name}, a variable inside the block `dynamics`")
        ends = np.cumsum([0, len(m.x), len(m.y), len(m.u)]).tolist()
        x, y, u, self.extras = ca.vertsplit(problem.x, [*ends, problem.x.numel()])
        copies = ca.SX.sym("previous", dynamics.m, horizon + 1)
        u = ca.horzcat(ca.reshape(u, -1, horizon), ca.SX.sym("last", dynamics.m))
        self.stages = ca.vec(ca.vertcat(ca.reshape(x, -1, horizon + 1), ca.reshape(y, -1, horizon + 1), copies, u))

        self.symbols = ca.vertcat(self.stages, self.extras, problem.p)
        own_weights = {id(entry) for entry in statement.weights()}
        self.weights = take(problem.p, [k for k, entry in enumerate(problem.parameters) if id(entry) in own_weights])

        named, slacks = range(len(problem.variables)), 2 * len(problem.pairs)
        self.lower = ca.vertcat(problem.lbg, take(problem.lbx, named), ca.SX.zeros(slacks))
        self.body = ca.vertcat(problem.g, take(problem.x, named), problem.G, problem.H)
        self.upper = ca.vertcat(problem.ubg, take(problem.ubx, named), np.inf * ca.SX.ones(slacks))
        self.sources = [*problem.rows, *problem.variables, *problem.pairs, *problem.pairs]
        self.is_bound = np.repeat([False, True, False], [len(problem.rows), len(named), slacks])
        self.extra_sources = [*self.extra_variables, *problem.pairs]

    def extra_values(self) -> Array:
        """The values of `extras` in the Pyomo model as it stands."""
        problem = self._problem
        completed = ca.Function("completed", [problem.x, problem.p], [problem.completed])
        values = completed(problem.variable_values(), problem.parameter_values()).full().ravel()
        return values[len(values) - self.extras.numel() :]

    def parameter_values(self) -> list[float]:
        return list(map(_VALUE, self.parameter_objects))
