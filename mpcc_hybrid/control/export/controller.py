"""A controller as C: the translated core behind a small interface, with its header and its self-test."""

import copy
import json
import os
import re
import textwrap
from collections.abc import Callable
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mpcc_hybrid.control.core import controller as bits
from mpcc_hybrid.control.core.control import control, restart
from mpcc_hybrid.control.core.observer import start_here
from mpcc_hybrid.control.core.reading import NotForSqpError
from mpcc_hybrid.control.core.workspace import STATUSES
from mpcc_hybrid.control.export.recording import record
from mpcc_hybrid.control.export.rendering import kernels, render
from mpcc_hybrid.control.export.settings import settings_of
from mpcc_hybrid.control.export.translator.program import Program, Translation
from mpcc_hybrid.signals.writing import write_atomically
from mpcc_hybrid.symbolic.to_c import check_prefix

# The names that the interface and the header define, after the prefix and without one.
_PUBLIC = "init step set get message"
_PRIVATE = "setting setting_table setting_places setting_named setting_value setting_put signal_put PREVIEWED SETTING"
_MEASURED = ["reserve", "next_poll", "last_asked"]  # times, which would make each export differ from the last
_HEADERS = ("math", "string", "stdio", "stdlib", "stddef", "stdint", "float", "limits", "features", "strings")


class _Reading(NamedTuple):
    """What `get` gives under this name: `code()` is entry k."""

    name: str
    count: int  # type: ignore[assignment]
    about: str
    code: Callable[[], str]


class ExportedController:
    """A copy of the controller, started again, as the text of files. The controller itself is left as it is.

    Attributes:
        settings: What can be set by name.
        max_iterations: The most that a step takes, from all its starts.
    """

    def __init__(self, mpc: Any, name: str) -> None:
        self._header, self._source, self._test = file_names(name)
        with mpc.lock, mpc.ocp.statement.lock:
            self._mpc = mpc = copy.deepcopy(mpc)
        self.name, self.ocp, self.model, self.u_prev = name, mpc.ocp, mpc.ocp.model, mpc.u_prev
        mpc.deadline = None
        mpc.reset(u_prev=self.u_prev)
        engine = _sqp_engine(mpc)
        self._c, self._w = mpc.observer.arrays, engine.arrays
        self._w.forget()
        self._w.state[_MEASURED] = 0
        self.statuses = ["success", *map(str, STATUSES[1:])]
        self._parameters = engine.reading.parameter_objects
        data, pyomo = mpc.session.data, self.ocp.statement.model
        data.schedule[:] = self._c.schedule
        data.store(pyomo)
        scheduled = data.parameters(pyomo)[1 : 1 + len(data.schedule)]
        channels = self.ocp.input_names, self.ocp.output_names, self.model.state_names
        self.settings = settings_of(self._parameters, scheduled, *channels)
        self._starts, self._each_start = 1 + len(self._w.shares), int(self._w.state["max_iterations"][0])
        self.max_iterations = min(self._starts * self._each_start, 10**9)
        self._w.state["all_iterations"], self._w.state["deadline"] = self.max_iterations, np.inf
        self._c.memory["deadline"] = np.inf
        self.files = self._files()

    def write(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Those files and the self-test. The folder is made if it is not there."""
        files = self.files | {self._test: render("test.c", self.name, record=record(self._mpc))}
        paths = [Path(folder, file) for file in files]
        for path in paths:
            if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
                raise PermissionError(f"Cannot write {str(path)!r}: it is read-only, or not a file.")
        Path(folder).mkdir(parents=True, exist_ok=True)
        for path, text in zip(paths, files.values(), strict=True):
            write_atomically(path, text)
        return paths

    @cached_property
    def _facts(self) -> dict[str, Any]:
        dynamics, units = self.ocp.dynamics, self.model.units
        names = {"output": dynamics.output_names, "input": dynamics.input_names}
        names["disturbance"] = dynamics.disturbance_names
        sizes = {f"{kind.upper()}S": len(texts) for kind, texts in names.items()}
        return {
            "sizes": sizes | {"STATES": dynamics.n, "HORIZON": self.ocp.horizon},
            "channels": {kind: (texts, [units.get(text, "") for text in texts]) for kind, texts in names.items()},
            "statuses": self.statuses,
            "dt": float(self.model.dt),
        }

    def _files(self) -> dict[str, str]:
        name = self.name
        upper = [*self._facts["sizes"], "DT", *(status.upper().replace(" ", "_") for status in self.statuses)]
        taken = [f"{name}_{word}" for word in _PUBLIC.split()] + [f"{name.upper()}_{word}" for word in upper]
        taken += _PRIVATE.split()
        program = Program({"": self._w, "loop_": self._c}, f"{name}_controller", taken, kernels())
        readings = self._readings(program)
        firsts = accumulate((len(each.positions) for each in self.settings), initial=0)
        facts: dict[str, Any] = {"c_": self._c, "w_": self._w, "call": program.call, "place": program.place}
        facts |= {"bits": bits, "control": control, "restart": restart, "start_here": start_here}
        facts |= {"starts": self._starts, "each_start": self._each_start, "chosen": self._chosen()}
        statement = self.ocp.statement
        facts["needs_reference"] = self.ocp.dynamics.fitted and (statement.needs_reference or not statement.priced)
        facts |= {"settings": self.settings, "readings": readings, "exact_penalties": self._exact_penalties()}
        facts["firsts"] = {each.name: first for each, first in zip(self.settings, firsts, strict=False)}
        made = program.translate(lambda: render("interface.c", name, **self._facts, **facts), ["given"])
        return {
            self._header: render("controller.h", name, **self._facts, **self._manual(made, readings), made=made),
            self._source: render("controller.c", name, made=made),
        }

    def _readings(self, program: Program) -> list[_Reading]:
        c, w, place = self._c, self._w, program.place

        def planned(first: int, row: int) -> Callable[[], str]:
            return lambda: f"({place(w.z)})[{first} + k / {row} * {w.size} + k % {row}]"

        return [
            _Reading("state", w.n, "the estimate of the state", lambda: f"({place(c.x)})[k]"),
            _Reading("plan_u", w.horizon * w.m, "the plan's inputs, by rows", planned(w.size - w.m, w.m)),
            _Reading("plan_y", w.horizon * w.p, "its outputs, from the next sample on", planned(w.size + w.n, w.p)),
            _Reading("iterations", 1, "those that it took", lambda: f"{place(w.outcome)}.iterations"),
            _Reading("max_iterations", 1, "their limit", lambda: f"{place(w.state)}.all_iterations"),
        ]

    def _chosen(self) -> list[tuple[str, int]]:
        """With a price: each weight's name, and where a flag is that says that it was left out."""
        names = {"output_chosen": ("output_weight", "terminal_weight"), "move_chosen": ("move_weight",)}
        entries = enumerate(self._parameters)
        return [(name, k) for k, entry in entries for name in names.get(entry.parent_component().name, ())]

    def _exact_penalties(self) -> list[tuple[int, int, float]]:
        """For each soft bound: where its excess_weight and its excess_share are, and the share that makes it exact."""
        statement, places = self.ocp.statement, {id(entry): k for k, entry in enumerate(self._parameters)}
        pairs = zip(statement.model.excess_weight.values(), statement.model.excess_share.values(), strict=True)
        return [
            (places[id(weight)], places[id(share)], 1 / scale)
            for (weight, share), scale in zip(pairs, statement.scales.y, strict=True)
            if id(weight) in places and id(share) in places
        ]

    def _manual(self, made: Translation, readings: list[_Reading]) -> dict[str, str]:
        """The parts of the header's comments that hold users' text."""

        def table(rows: Any) -> str:
            rows = list(rows)
            width = max(len(row[0]) for row in rows)
            return "\n".join(f"  {first:<{width}}  {rest}".rstrip() for first, rest in rows)

        sizes, symbols = self._facts["sizes"], {"output": "y", "input": "u", "disturbance": "disturbance"}
        channels = (
            (f"{symbols[kind]}[{k}]", json.dumps(text) + f" in {json.dumps(unit)}" * bool(unit))
            for kind, lists in self._facts["channels"].items()
            for k, (text, unit) in enumerate(zip(*lists, strict=True))
        )
        settable = [
            (each.name, len(each.values), textwrap.shorten("now" + "".join(f" {v:g}" for v in each.values), 70))
            for each in self.settings
        ]
        settable += [
            ("max_iterations", 1, f"of a step, from all its starts together; now {self.max_iterations}"),
            ("reference", sizes["HORIZON"] * sizes["OUTPUTS"], "for the next step: a row for each sample after it"),
            ("disturbance", sizes["HORIZON"] * sizes["DISTURBANCES"], "likewise, from that sample on"),
            ("applied", sizes["INPUTS"], "the input that was really applied since the last step, if not this one's"),
            ("state", sizes["STATES"], "the state at the next measurement, in place of the estimate"),
        ]
        return {
            "channel_table": table(channels),
            "setting_table": table(
                (json.dumps(name), f"{count:>4}  {about}") for name, count, about in settable if count
            ),
            "reading_table": table((json.dumps(each.name), f"{each.count:>4}  {each.about}") for each in readings),
            "family": self.model.family.name,
        }


def file_names(name: str) -> tuple[str, str, str]:
    """Those of the header, the source and the self-test. Refuses a name that an export cannot have."""
    check_prefix(name)
    if name.lower() in _HEADERS or len(name) > 40:
        raise ValueError(f"The name {name!r} is that of a header of the C library, or has over 40 characters.")
    return f"{name}.h", f"{name}.c", f"{name}_test.c"


def name_like(text: str) -> str:
    """A name that an export can have."""
    name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:30]
    return name if name[:1].isalpha() and name.lower() not in _HEADERS else f"mpc_{name}".rstrip("_")


def _sqp_engine(mpc: Any) -> Any:
    """If the controller has another solver, the error names what keeps sqp out, or else that solver."""
    if getattr(engine := mpc.session.refresh(), "in_core", False):
        return engine
    try:
        mpc.ocp.prepare("sqp")
    except NotForSqpError as error:
        raise ValueError(f"Cannot export {error.what}: only what the solver 'sqp' takes becomes C.") from None
    raise ValueError(f"Cannot export the solver {engine.setting.solver!r}. Give the controller solver='sqp'.")
