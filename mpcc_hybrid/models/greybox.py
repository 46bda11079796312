"""Models from the user's own equations, with named parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from types import SimpleNamespace
from typing import Any, ClassVar

import casadi as ca
import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.family import Family, Hints, Shapes, Units
from mpcc_hybrid.models.layout import MAX_STATES, Layout, count_within, hidden_states
from mpcc_hybrid.models.model import Model
from mpcc_hybrid.signals.arrays import Array, as_count, as_floats, as_positive, as_vector
from mpcc_hybrid.signals.dataset import check_distinct
from mpcc_hybrid.symbolic.jit.machine import MAX_OPERATIONS
from mpcc_hybrid.symbolic.tape import BINARY, UNARY, Tape
from mpcc_hybrid.symbolic.trace import trace

_MAX_STEP_OPERATIONS = MAX_OPERATIONS // 10
_SPREAD = 0.7  # of the logarithm of a parameter, in the starts after the first
# A Runge-Kutta step of this many time constants is accurate to 0.1 %, and stable if the plant is four times as fast.
_LONGEST_STEP, _MOST_SUBSTEPS = 0.6, 32


class _Parameters(SimpleNamespace):
    """Gives p.name as well as p["name"]."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no parameter {name!r}, only {', '.join(vars(self))}.")


@dataclass(frozen=True, init=False, repr=False)
class GreyBox(Family):
    """Your own equations, in your own units, with parameters to be fitted.

    The function is traced once, and only its arithmetic is kept. So the model runs as machine code, and is saved
    and loaded without it.

    Args:
        function: (x, u, p) -> (x+, y), or (dx/dt, y) if `continuous`, in NumPy's functions. x and u are 1-D
            arrays, and p has each parameter as p.name and p["name"].
        states: The number of states, or their names.
        inputs: The number of inputs.
        parameters: By name, a first guess or (guess, lower, upper). None is no bound, and equal bounds fix it.
        continuous: Whether the function gives dx/dt. It is integrated by the classical Runge-Kutta method, with the
            input held over each sample.
        substeps: The Runge-Kutta steps in one sample. By default enough for the fastest time constant at the guessed
            parameters and `x0`, up to 32.
        x0: A typical state. The search for an initial state starts there. By default zero.

    Examples:
        >>> def tank(x, u, p):
        ...     return [p.pump * u[0] - p.drain * np.sqrt(np.maximum(x[0], 0))], [x[0]]
        >>> box = mh.GreyBox(tank, ["level"], 1, {"pump": 0.2, "drain": (0.3, 0, 1)}, continuous=True, x0=[1])
        >>> print(mh.fit(train, box).model.estimates())
    """

    names: tuple[str, ...]
    guesses: tuple[tuple[str, float, float | None, float | None], ...]
    inputs: int
    x0: tuple[float, ...]
    continuous: bool
    substeps: int | None
    dt: float | None
    nodes: tuple[tuple[Any, ...], ...]
    results: tuple[tuple[int, ...], ...]

    scaled: ClassVar[bool] = False
    black_box: ClassVar[bool] = False

    def __init__(
        self,
        function: Callable[[Array, Array, Any], tuple[ArrayLike, ArrayLike]],
        states: int | Sequence[str],
        inputs: int,
        parameters: Mapping[str, float | tuple[float, float | None, float | None]],
        *,
        continuous: bool = False,
        substeps: int | None = None,
        x0: ArrayLike | None = None,
    ) -> None:
        counted = not isinstance(states, list | tuple)
        names = hidden_states(count_within(states, "states", 1, MAX_STATES)) if counted else tuple(states)  # type: ignore[arg-type]
        guesses = tuple(_guess(name, given) for name, given in parameters.items())
        typical = np.zeros(len(names)) if x0 is None else as_vector(x0, len(names), "x0")
        tape = Tape.of(_traced(function, typical, as_count(inputs, "inputs"), {g[0]: g[1] for g in guesses}))
        nodes = tuple((op, str(rest[0])) if op == "const" else (op, *rest) for op, *rest in tape.nodes)
        substeps = 1 if substeps is None and not continuous else substeps
        values = names, guesses, inputs, tuple(typical.tolist()), continuous, substeps, None, nodes, tape.outputs
        self._set(dict(zip((f.name for f in fields(self)), (False, *values), strict=True)))

    @classmethod
    def of_settings(cls, settings: Mapping[str, Any]) -> GreyBox:
        family = cls.__new__(cls)
        family._set(settings)
        return family

    def model(
        self, dt: float = 1.0, *, input_names: Sequence[str] | None = None, output_names: Sequence[str] | None = None
    ) -> Model:
        """The model at the sample time `dt` with the guesses as its parameters, without fitting."""
        names = {"input_names": input_names, "output_names": output_names}
        guesses = {name: guess for name, guess, _, _ in self.guesses}
        return Model.by_hand(self.sampled(dt), guesses, self.inputs, len(self.results[1]), dt, **names)

    def sampled(self, dt: float) -> GreyBox:
        if not self.continuous:
            return self
        dt = as_positive(dt, "The sample time dt")
        return self.of_settings(vars(self) | {"dt": dt, "substeps": self.substeps or self._substeps_for(dt)})

    def state_layout(self, inputs: int, outputs: int) -> Layout:
        if (inputs, outputs) != (self.inputs, len(self.results[1])):
            raise ValueError(
                f"The grey box has {self.inputs} input(s) and {len(self.results[1])} output(s), but the data have "
                f"{inputs} and {outputs}."
            )
        return self.names

    def shapes(self, inputs: int, outputs: int) -> Shapes:
        return {name: () for name, *_ in self.guesses}

    def step(self, x: ca.SX, u: ca.SX, p: Mapping[str, ca.SX], outputs: int) -> tuple[ca.SX, ca.SX]:
        theta, function = ca.vertcat(ca.SX(0, 1), *p.values()), self._function()
        following, y = function(x, u, theta)
        if not self.continuous:
            return following, y
        substeps = self.substeps or 1
        h = as_positive(self.dt, "The sample time of a continuous grey box") / substeps
        for _ in range(substeps):
            slopes = [function(x, u, theta)[0]]
            for share in (0.5, 0.5, 1.0):
                slopes.append(function(x + share * h * slopes[-1], u, theta)[0])
            x = x + h / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        return x, y

    def start(self, hints: Hints) -> dict[str, Array]:
        """The guesses, and in later starts random multiples of them. Training clips them to their bounds."""
        spread = _SPREAD if hints.index else 0.0
        return {name: np.array(guess * hints.rng.lognormal(0, spread)) for name, guess, _, _ in self.guesses}

    def bounds(self) -> dict[str, tuple[float | None, float | None]]:
        return {name: (lower, upper) for name, _, lower, upper in self.guesses}

    def sizes(self) -> dict[str, float]:
        """Powers of two, so that scaling moves no parameter across its bound by rounding."""
        return {name: 2.0 ** math.frexp(guess or min(1.0, upper or 1.0))[1] for name, guess, _, upper in self.guesses}

    def quantities(self, p: Mapping[str, Array], units: Units) -> dict[str, float]:
        return {name: float(value) for name, value in p.items()}

    def typical_state(self) -> Array:
        return np.array(self.x0)

    def __repr__(self) -> str:
        return f"GreyBox(states={list(self.names)}, parameters={[name for name, *_ in self.guesses]})"

    __str__ = __repr__

    def _function(self) -> ca.Function:
        """The user's equations, (x, u, theta) -> (x+ or dx/dt, y)."""
        nodes = tuple((op, float(rest[0])) if op == "const" else (op, *rest) for op, *rest in self.nodes)
        symbols = [ca.SX.sym("a", size) for size in (len(self.names), self.inputs, len(self.guesses))]
        return ca.Function("equations", symbols, Tape(nodes, self.results).graph(symbols))

    def _substeps_for(self, dt: float) -> int:
        """Enough Runge-Kutta steps for the fastest mode. It is taken away from x = 0, where a root is steepest."""
        function, guesses = self._function(), [guess for _, guess, _, _ in self.guesses]
        symbols = function.sx_in()
        jacobian = ca.Function("jacobian", symbols, [ca.jacobian(function(*symbols)[0], symbols[0])])
        A = np.nan_to_num(jacobian([x or 0.5 for x in self.x0], 0, guesses).full(), posinf=0.0, neginf=0.0)
        most = min(_MOST_SUBSTEPS, _MAX_STEP_OPERATIONS // (4 * len(self.nodes)))
        return max(1, math.ceil(min(dt * np.abs(np.linalg.eigvals(A)).max() / _LONGEST_STEP, most)))

    def _set(self, settings: Mapping[str, Any]) -> None:
        """Take the fields, which may come from a file, and check them."""
        for field in fields(self):
            object.__setattr__(self, field.name, settings[field.name])
        self.check_counts(inputs=(1, MAX_STATES))
        if self.substeps is not None or self.dt is not None:
            self.check_counts(substeps=(1, 1000))
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise ValueError(f"states must be a number or a list of names, not {self.names!r}.")
        check_distinct(self.names)
        check_distinct(tuple(_guess(name, rest)[0] for name, *rest in self.guesses))
        as_vector(self.x0, len(self.names), "x0")
        _check_tape(self.nodes, self.results, (len(self.names), self.inputs, len(self.guesses)))
        operations = len(self.nodes) * (4 * (self.substeps or 1) if self.continuous else 1)
        count_within(operations, "the number of operations in one step", 1, _MAX_STEP_OPERATIONS)


def _guess(name: str, given: Any) -> tuple[str, float, float | None, float | None]:
    """(name, guess, lower, upper), with None for no bound."""
    values = as_floats(given, f"The parameter {name!r}")
    if not isinstance(name, str) or values.shape not in ((), (3,)):
        raise ValueError(f"The parameter {name!r} must be a guess or (guess, lower, upper), not {given!r}.")
    guess, lower, upper = values.tolist() if values.ndim else (float(values), math.nan, math.nan)
    if not math.isfinite(guess) or guess < lower or guess > upper:
        raise ValueError(
            f"The guess {guess} of {name!r} must be finite and lie between its bounds {lower} and {upper}."
        )
    return name, guess, lower if math.isfinite(lower) else None, upper if math.isfinite(upper) else None


def _traced(function: Callable[..., Any], x0: Array, inputs: int, guesses: dict[str, float]) -> ca.Function:
    def both(x: Any, u: Any, p: dict[str, Any]) -> Any:
        results = function(x, u, _Parameters(**p))
        if not isinstance(results, tuple) or len(results) != 2:
            raise ValueError("The function must return a tuple of two: the next state or its rate, and the outputs.")
        return results

    rng, n = np.random.default_rng(0), len(x0)
    points = [(x0 + rng.uniform(low, 1, n), rng.uniform(low, 1, inputs), list(guesses.values())) for low in (0, -1, -1)]
    graph = trace(both, [(n,), (inputs,), dict.fromkeys(guesses, ())], points)
    if graph.numel_out(0) != n:
        raise ValueError(f"The function returns {graph.numel_out(0)} state(s), but the grey box has {n}.")
    return graph


def _check_tape(nodes: Sequence[Any], results: Sequence[Any], sizes: tuple[int, ...]) -> None:
    """Refuse all but known operations on earlier nodes. A constant is text, since JSON has no infinity."""

    def below(indices: Sequence[Any], end: int) -> bool:
        return all(type(index) is int and 0 <= index < end for index in indices)

    for index, (op, *operands) in enumerate(nodes):
        if op == "const":
            known = len(operands) == 1 and isinstance(operands[0], str) and not math.isnan(float(operands[0]))
        elif op == "input":
            known = len(operands) == 2 and below(operands[:1], len(sizes)) and below(operands[1:], sizes[operands[0]])
        else:
            known = op in {1: UNARY, 2: BINARY}.get(len(operands), ()) and below(operands, index)
        if not known:
            raise ValueError(f"Step {index} of the equations, {[op, *operands]!r}, is no operation that is allowed.")
    if len(results) != 2 or len(results[0]) != sizes[0] or not all(r and below(r, len(nodes)) for r in results):
        raise ValueError("The equations must give each state and at least one output.")
