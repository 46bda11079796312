"""What `fit` reads from a log before it trains."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.signals.channels import channels_of
from mpcc_hybrid.signals.dataset import Dataset
from mpcc_hybrid.training.data.excitation import input_warnings
from mpcc_hybrid.training.data.feedback import read_loop
from mpcc_hybrid.training.data.regression import bridged

_FEW_MOVES = 3
_LONG_REST = (10, 0.05)  # samples, and a share of the run: over less, a slow transient looks level
_FLAT = 0.05  # of an output's range: a trend within that is drift


@dataclass(frozen=True)
class Findings:
    """What `fit` found in the log. Printed, it is a few sentences.

    Attributes:
        feedback: Whether a controller moved the inputs, so that they carry the disturbances.
        identifiable: False if nothing else moved an input, or if none moved at all.
        at_rest: Whether every run starts with the plant at rest.
        spikes: For each channel that has any, the samples that were spikes or codes for "missing". Those of an output
            were left out, and those of an input replaced by the sample before.
        drift: Whether slow disturbances, or slow errors of the model, are larger than the noise.
        cautions: What is wrong with the inputs as an experiment.
        undetermined: The parameters of a grey box or a `Process` that the data do not determine.
    """

    feedback: bool = False
    identifiable: bool = True
    at_rest: bool = False
    spikes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    drift: bool = False
    cautions: tuple[str, ...] = ()
    undetermined: tuple[str, ...] = ()

    def faults(self) -> list[str]:
        """Those of the sentences that call for another log, or for a look at this one."""
        lines = [
            f"{len(where)} sample(s) of {name!r} were left out as spikes or codes, the first at sample {where[0]}."
            for name, where in self.spikes.items()
        ]
        if self.feedback and not self.identifiable:
            lines.append(
                "This log cannot identify the plant: nothing but the controller moved the input. Log some set-point "
                "changes, or add a test signal."
            )
        if self.undetermined:
            lines.append(f"The data do not determine {', '.join(map(repr, self.undetermined))}.")
        return [*lines, *self.cautions]

    def lines(self) -> list[str]:
        """A sentence for each finding."""
        loop = "The log was taken under feedback, so the model was fitted and chosen by its one-step prediction error."
        return [
            loop if self.feedback else "The log was taken in open loop.",
            *["The plant starts at rest."] * self.at_rest,
            *["The outputs drift in ways that the model does not explain. Its noise model follows that."] * self.drift,
            *self.faults(),
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def read_log(data: Dataset, feedback: bool | None, at_rest: bool | None) -> Findings:
    """Of data without spikes. What is not None is taken as it is given."""
    (u, y), (inputs, outputs) = data.stacked(), channels_of(data)
    u, y = (u - inputs.mean) / inputs.scale, (y - outputs.mean) / outputs.scale
    ends = np.cumsum([0, *map(len, data.runs)])
    loop = read_loop(u, bridged(y), np.column_stack([ends[:-1], ends[1:]]))
    feedback = loop.feedback if feedback is None else feedback
    if at_rest is None:
        at_rest = not feedback and all(_rests(run.u, run.y, outputs.high - outputs.low) for run in data.runs)
    identifiable = bool((inputs.high > inputs.low).any()) and (loop.excited or not feedback)
    return Findings(feedback, identifiable, at_rest, cautions=tuple(input_warnings(u, data.input_names)))


def first_move(u: Array) -> int:
    """The first sample at which an input has left its first value, noise apart. The length if none does."""
    moved = (np.abs(u - u[0]) > 0.02 * np.ptp(u, axis=0)).any(axis=1)
    return int(moved.argmax()) if moved.any() else len(u)


def is_bump_test(u: Array) -> bool:
    """Whether each input only steps, or steps and returns. That cannot tell a nonlinear plant from drift."""
    moving = np.abs(np.diff(u, axis=0, prepend=u[:1])) > 0.02 * np.ptp(u, axis=0)
    held = np.minimum(u - u.min(axis=0), u.max(axis=0) - u) <= 0.05 * np.ptp(u, axis=0)
    return bool(held.mean() > 0.9 and (moving[1:] > moving[:-1]).sum(axis=0).max() <= 2)


def _rests(u: Array, y: Array, span: Array) -> bool:
    """Whether the outputs are level until the inputs move. A short wait counts only before a step test."""
    wait, moves = first_move(u), (np.abs(np.diff(u, axis=0)) > 0.02 * np.ptp(u, axis=0)).any(axis=1).sum()
    short = wait < max(_LONG_REST[0], _LONG_REST[1] * len(u))
    if wait == len(u) or (short and moves > _FEW_MOVES) or np.isnan(y[:wait]).all(axis=0).any():
        return False
    if wait < 2:
        return True
    early, late = (np.ma.masked_invalid(part).mean(axis=0) for part in np.array_split(y[:wait], 2))
    noise = np.ma.median(np.abs(np.ma.masked_invalid(np.diff(y, 2, axis=0))), axis=0) / 1.65
    # The change must be small, and no more than noise and drift can make.
    allowed = np.minimum(_FLAT * span + 6 * noise / np.sqrt(wait), 2 * noise * np.sqrt(wait) + 1e-6 * span)
    return bool((np.abs(late - early) <= allowed).filled(True).all())
