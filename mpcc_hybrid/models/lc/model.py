"""Linear complementarity (LC) models: the paper's (6), with the names of its (7)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mpcc_hybrid.models.lc.lcp import solve_lcp
from mpcc_hybrid.models.system import Simulation, System
from mpcc_hybrid.signals.arrays import Array, as_finite, as_positive, as_samples, check_samples, frozen
from mpcc_hybrid.signals.channels import Channels
from mpcc_hybrid.signals.dataset import Dataset, channel_names, check_distinct

MATRICES = ("A", "B_u", "B_w", "d", "E_w", "E_x", "E_u", "e", "C", "D_u", "D_w", "f")


class LCModel(System):
    """A linear complementarity model, given by its matrices:

        x+ = A x + B_u u + B_w w + d,   0 <= E_w w + E_x x + E_u u + e _|_ w >= 0,   y = C x + D_u u + D_w w + f

    It can be simulated, and used in an OCP with IPOPT, HiGHS or SCIP. By default C is the identity and D_u, D_w and f
    are zero. `check_conditions` tells whether the next state is unique.

    Attributes:
        matrices: The read-only arrays, by name. They are attributes too.
    """

    def __init__(
        self,
        A: ArrayLike,
        B_u: ArrayLike,
        B_w: ArrayLike,
        d: ArrayLike,
        E_w: ArrayLike,
        E_x: ArrayLike,
        E_u: ArrayLike,
        e: ArrayLike,
        dt: float = 1.0,
        *,
        C: ArrayLike | None = None,
        D_u: ArrayLike | None = None,
        D_w: ArrayLike | None = None,
        f: ArrayLike | None = None,
        input_names: Sequence[str] | Channels | None = None,
        output_names: Sequence[str] | Channels | None = None,
        state_names: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> None:
        given = dict(zip(MATRICES, (A, B_u, B_w, d, E_w, E_x, E_u, e, C, D_u, D_w, f), strict=True))
        n, m = np.atleast_2d(as_finite(B_u, "B_u")).shape
        size, p = as_finite(e, "e").size, n if C is None else len(np.atleast_2d(as_finite(C, "C")))
        shapes = [(n, n), (n, m), (n, size), (n,), (size, size), (size, n), (size, m), (size,)]
        shapes += [(p, n), (p, m), (p, size), (p,)]
        given["C"] = np.eye(n) if C is None else C
        self.matrices = {
            name: shaped(np.zeros(shape) if given[name] is None else given[name], shape, name)
            for name, shape in zip(MATRICES, shapes, strict=True)
        }
        self.dt, self.units = as_positive(dt, "The sample time dt"), dict(units or {})
        self.inputs, self.outputs = _channels(input_names, "u", m), _channels(output_names, "y", p)
        self._state_names = channel_names(state_names or (self.output_names if C is None else None), "x", n)
        check_distinct(self.input_names + self.output_names)
        # Over [x, u, w, 1].
        self._following = np.column_stack([self.A, self.B_u, self.B_w, self.d])
        self._slack = np.column_stack([self.E_x, self.E_u, self.E_w, self.e])
        self._output = np.column_stack([self.C, self.D_u, self.D_w, self.f])

    def __getattr__(self, name: str) -> Array:
        if name not in MATRICES:
            raise AttributeError(f"An LC model has no attribute {name!r}.")
        return self.matrices[name]

    @property
    def state_names(self) -> tuple[str, ...]:
        return self._state_names

    @property
    def history_needed(self) -> int:
        return 1

    @property
    def feedthrough(self) -> bool:
        """Whether y[k] can depend on u[k]."""
        return bool(self.D_u.any() or (self.D_w.any() and self.E_u.any()))

    @property
    def step(self) -> PaperForm:
        """The formulation of one step in Pyomo."""
        return PaperForm(self)

    def multipliers(self, x: Array, u: Array) -> Array:
        """A w that solves the complementarity problem at one state and input. NaN if they are not finite."""
        q = self.E_x @ x + self.E_u @ u + self.e
        (w,) = solve_lcp(self.E_w, q[None])
        if np.isnan(w).any() and np.abs(q).max() < 1e100:
            raise ValueError(f"No w was found that solves the complementarity problem at x = {x}, u = {u}.")
        return w

    def simulate(self, u: ArrayLike, *, x0: ArrayLike | None = None, history: Dataset | None = None) -> Simulation:
        """The response to the inputs u, (samples, inputs), from the state x0 or from the samples just before."""
        inputs = as_samples(u, "u")
        check_samples(inputs, self.input_names, " in u")
        x, y = np.empty((len(inputs) + 1, len(self.A))), np.empty((len(inputs), len(self.outputs)))
        x[0] = self.initial_state(x0, history)
        with np.errstate(over="ignore", invalid="ignore"):
            for k, now in enumerate(inputs):
                z = np.concatenate([x[k], now, self.multipliers(x[k], now), [1.0]])
                x[k + 1], y[k] = self._following @ z, self._output @ z
        return Simulation(self, inputs, x[:-1], y, x[-1])

    def state_from(self, history: Dataset) -> Array:
        """The state at the sample that follows the history. This needs y = x."""
        if not np.array_equal(self._output, np.eye(*self._following.shape)):
            raise ValueError("The outputs of this LC model are not its state, so it needs x0.")
        last = self.matched(history).runs[-1][-1:]
        return self.simulate(last.u, x0=last.y[0]).final_state

    def _document(self) -> dict[str, Any]:
        return {"family": "LC", "states": self.state_names, "parameters": self.matrices}

    def __repr__(self) -> str:
        sizes = f"states={len(self.A)}, pairs={len(self.e)}"
        return f"LCModel({sizes}, inputs={list(self.input_names)}, outputs={list(self.output_names)}, dt={self.dt:g})"


class PaperForm:
    """One step of the paper's (7): a variable `w`, and `pair[i]` for each of its entries."""

    def __init__(self, model: LCModel) -> None:
        self._model = model

    def add(self, block: Any, x: Sequence[Any], u: Sequence[Any], *, last: bool = False) -> list[list[Any]]:
        import pyomo.core as pyo
        from pyomo.mpec import Complementarity, complements

        model = self._model
        block.w = pyo.Var(range(self._size(last)), initialize=0.0)
        z = [*x, *u, *(block.w.values() or np.zeros(len(model.e))), 1.0]

        def times(row: Array) -> Any:
            return sum(float(row[j]) * z[j] for j in np.flatnonzero(row))

        block.pair = Complementarity(list(block.w))
        for i, w in block.w.items():
            # The zero term keeps a side that is a plain number from being judged True or False on the spot.
            block.pair.add(i, complements(times(model._slack[i]) + 0 * w >= 0, w >= 0))
        return [[] if last else list(map(times, model._following)), list(map(times, model._output))]

    def start(self, block: Any, x: Array, u: Array, *, last: bool = False) -> None:
        if self._size(last):
            for variable, value in zip(block.w.values(), self._model.multipliers(x, u).tolist(), strict=True):
                if not variable.fixed:
                    variable.set_value(value, skip_validation=True)

    def _size(self, last: bool) -> int:
        return 0 if last and not self._model.D_w.any() else len(self._model.e)


def shaped(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """A finite read-only array of this shape. Axes of length one may be left out."""
    array = as_finite(values, name)
    if array.shape not in (shape, tuple(k for k in shape if k != 1)) and not array.size == np.prod(shape) <= 1:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}.")
    return frozen(array.reshape(shape))


def _channels(names: Sequence[str] | Channels | None, prefix: str, count: int) -> Channels:
    if isinstance(names, Channels):
        channel_names(names.names, prefix, count)
        return names
    return Channels.unscaled(channel_names(names, prefix, count))
