"""Whether a model is fit for control. Each check gives findings, and the worst finding sets the grade."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from mpcc_hybrid.control.check import NOMINAL, VARIANT
from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.horizon import HOLD, LINEAR, MODEL
from mpcc_hybrid.report.words import amount, duration, listed
from mpcc_hybrid.training.data.excitation import input_warnings

_GOOD, _POOR = 0.7, 1.5  # prediction errors, against those of holding the last value
_WRONG_GAIN, _FAR_GAIN = 1.25, 2.0  # factors. The second is the gain margin of a default controller.
_UNCERTAIN = 0.4  # the half-width of a gain's 95 % interval, against the output's strongest gain
_DIVERGED = 10.0  # an error of this many standard deviations
_FEW_SAMPLES = 100
_NEW_TEST = "Log a test from design_experiment, and fit again."
_REFIT = "Fit again with them included."
_OTHER_MODEL = "Fit with no family given, or with more effort, or add an input that was left out."


class Grade(StrEnum):
    """From worst to best, and then a note, which does not count toward the verdict."""

    POOR = "poor"
    CAUTION = "caution"
    GOOD = "good"
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    """One thing that a check found: a short `claim`, and the `evidence` for it, with what to do next."""

    grade: Grade
    claim: str
    evidence: str


@dataclass(frozen=True)
class Verdict:
    """A grade (poor, caution or good), a sentence, and the findings behind them, worst first."""

    grade: Grade
    headline: str
    findings: tuple[Finding, ...]

    def lines(self) -> list[str]:
        """The headline, and a line for each finding."""
        return [self.headline, *(f"  - {found.claim}. {found.evidence}" for found in self.findings)]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def judge(case: Evidence) -> Verdict:
    """Run every check."""
    checks = (
        _independence,
        _log,
        _gains,
        _free_run,
        _mismatch,
        _prediction,
        _loop,
        _against_linear,
        _experiment,
        _range,
        _residuals,
        _steps,
    )
    findings = sorted((found for check in checks for found in check(case)), key=lambda f: list(Grade).index(f.grade))
    worst = findings[0]
    reason = worst.claim[0].lower() + worst.claim[1:]
    if worst.grade is Grade.POOR:
        return Verdict(Grade.POOR, f"Do not rely on this model: {reason}.", tuple(findings))
    if worst.grade is Grade.CAUTION:
        return Verdict(Grade.CAUTION, f"Use this model with care: {reason}.", tuple(findings))
    return Verdict(Grade.GOOD, "This model is fit for control within the range of the data.", tuple(findings))


def _independence(case: Evidence) -> Iterator[Finding]:
    if not case.held_out:
        evidence = f"{case.seen:.0%} of these samples are training data, so every figure here flatters the model. "
        evidence += "Judge it on another stretch of the log."
        yield Finding(Grade.CAUTION, "It has not been tested on new data", evidence)
    if (scored := int((~np.isnan(case.score.measured)).any(axis=1).sum())) < _FEW_SAMPLES:
        yield Finding(
            Grade.CAUTION, "The test is short", f"Only {scored} samples were scored. Judge it on a longer log."
        )


def _log(case: Evidence) -> Iterator[Finding]:
    if (found := case.findings) is None:
        return
    if not found.identifiable:
        evidence = "Nothing but a controller moved the inputs, if anything did. Log set-point changes, as from "
        yield Finding(Grade.POOR, "The log cannot identify the plant", evidence + "design_experiment(feedback=True).")
    if found.undetermined:
        # The loops on the variants show whether that matters.
        evidence = f"The standard error of {listed(found.undetermined)} is over half its size."
        yield Finding(Grade.NOTE, "The data do not determine every parameter", evidence)


def _gains(case: Evidence) -> Iterator[Finding]:
    """The variants lack the pairs that a model leaves out, so a loop that holds them may still meet a coupling."""
    model = case.model
    if model.uncertainty is None:
        return
    gains = model.gains()
    sizes, errors = (
        gains[k].to_numpy().reshape(len(model.outputs), -1) * model.inputs.scale for k in ("gain", "standard_error")
    )
    if (wide := 1.96 * errors > _UNCERTAIN * np.abs(sizes).max(axis=1, keepdims=True)).any():
        evidence = f"The data leave much room for {_pairs(case, wide)}; see model.gains(). {_NEW_TEST}"
        yield Finding(Grade.CAUTION, "A static gain is uncertain", evidence)


def _free_run(case: Evidence) -> Iterator[Finding]:
    """A disturbance that a controller would correct spoils a free run too. So only a runaway counts against a model."""
    scores = case.score.to_frame()
    names, fits, errors = np.array(scores.index), scores["bfr"].to_numpy(), scores["rmse"].to_numpy()
    spread = np.fmax(case.channels[1].scale, scores["rmse"] / (1 - scores["bfr"]))  # in training or here
    diverged, linear = errors > _DIVERGED * spread.to_numpy(), case.linearised[0] if case.linearised else None
    # An integrator may drift off, and so may an unstable plant whose controller is left out.
    expected = linear and not linear.settles and (case.feedback or linear.samples_to_grow(2.0) > len(case.data))
    if diverged.any() and not expected:
        evidence = (
            f"Run from the inputs alone, {listed(names[diverged])} left the measured range far behind. {_OTHER_MODEL}"
        )
        yield Finding(Grade.POOR, "It diverges in simulation", evidence)
    elif not diverged.any() and not np.isnan(fits).all():
        i = np.nanargmin(fits)
        worst, error = (
            f"the worst, '{names[i]}'," if len(names) > 1 else "it",
            amount(errors[i], case.data.units.get(names[i], "")),
        )
        evidence = f"Run from the inputs alone, {worst} has an RMS error of {error}, disturbances included."
        yield Finding(Grade.NOTE, f"Its fit in a free run is {fits[i]:.1%}", evidence)
    if (unjudged := np.isnan(fits) & ~diverged).any():
        evidence = (
            f"{listed(names[unjudged])} is constant or not measured in these data. Judge it on a log that moves it."
        )
        yield Finding(Grade.CAUTION, "Not every output could be tested", evidence)


def _mismatch(case: Evidence) -> Iterator[Finding]:
    """What is beyond doubt at two standard errors, against what a default controller allows for."""
    found, names = case.mismatch, np.array(case.model.input_names)
    likeliest = np.clip(1.0, found.gain - 2 * found.gain_error, found.gain + 2 * found.gain_error)
    factors = np.where(likeliest > 0, np.maximum(likeliest, 1 / np.maximum(likeliest, 1e-9)), np.inf)
    if factors[j := factors.argmax()] > _WRONG_GAIN:
        evidence = f"In these data the effect of '{names[j]}' is {found.gain[j]:.2g} times the model's. {_REFIT}"
        yield Finding(Grade.POOR if factors[j] > _FAR_GAIN else Grade.CAUTION, "A gain is wrong", evidence)
    elif case.loop:
        late = (found.delay - 2 * found.delay_error) * case.model.dt / case.loop.margins["delay_margin"].to_numpy()
        if np.nan_to_num(late).max() > 0.5:
            j = np.nanargmax(late)
            evidence = f"In these data '{names[j]}' acts {found.delay[j]:.2g} samples later. {_REFIT}"
            yield Finding(Grade.CAUTION, "A dead time is too short", evidence)


def _prediction(case: Evidence) -> Iterator[Finding]:
    """Under feedback later inputs answer later noise, so only the one-step error can condemn a model."""
    model, hold = case.horizon.rmse[MODEL], case.horizon.rmse[HOLD]
    if not (moves := hold[-1] > 0).any():
        return
    with np.errstate(all="ignore"):
        ratios, names = np.nan_to_num(model / hold, nan=np.inf)[:, moves], np.array(case.model.output_names)[moves]
    last, ahead = ratios[-1], duration(int(case.horizon.steps[-1]), case.model.dt)
    share = f"{'up to ' * (len(last) > 1)}{last.max():.0%}" if last.max() < 100 else "over 10000%"
    evidence = f"Predicting {ahead} ahead, its error is {share} of that of holding the last value."
    if (last <= _GOOD).all():
        yield Finding(Grade.GOOD, "It predicts well over a controller's horizon", evidence)
    elif (poor := (ratios.min(axis=0) if case.feedback else last) > _POOR).any():
        yield Finding(
            Grade.POOR, f"It predicts {listed(names[poor])} worse than no model", f"{evidence} {_OTHER_MODEL}"
        )
    else:
        causes = "These data may hold more noise and drift than effect of the inputs."
        yield Finding(
            Grade.CAUTION, f"It predicts little of {listed(names[last > _GOOD])}", f"{evidence} {causes} {_NEW_TEST}"
        )


def _loop(case: Evidence) -> Iterator[Finding]:
    if case.loop is None:
        idle = case.model.family.black_box and not np.nan_to_num(case.steps.responses).any()
        yield Finding(
            Grade.POOR if idle else Grade.NOTE, "No controller was tried", f"{case.no_loop} {_NEW_TEST * idle}".strip()
        )
        return
    lost, variants = case.loop.lost, len(case.model.variants)
    if NOMINAL in lost:
        yield Finding(Grade.POOR, "A default controller does not settle even on the model itself", _OTHER_MODEL)
    elif count := sum(name.startswith(VARIANT) for name in lost):
        evidence = f"It does not settle on {count} of {variants} models that the data support as well. {_NEW_TEST}"
        yield Finding(Grade.POOR, "It is too uncertain for a default controller", evidence)
    elif lost:
        evidence = f"It does not settle with: {'; '.join(lost)}. Give a longer response_time, or sample faster."
        yield Finding(Grade.CAUTION, "A default controller has little margin", evidence)
    else:
        plants = f"its {variants} variants, and " * bool(variants) + "plants with 30% more gain and more dead time"
        yield Finding(Grade.GOOD, "A default controller is robust", f"It holds {plants}.")


def _against_linear(case: Evidence) -> Iterator[Finding]:
    if case.linear is None:
        return
    with np.errstate(all="ignore"):
        at = 0 if case.feedback else -1
        ours, theirs = (np.nansum((case.horizon.rmse[k][at] / case.channels[1].scale) ** 2) for k in (MODEL, LINEAR))
        ratio = np.sqrt(ours / theirs)
    favoured = " The linear model was fitted to these very data, which favours it." * (case.train is None)
    if ratio < 0.9:
        yield Finding(
            Grade.GOOD, "It beats a linear model", f"Its prediction error is {_saving(ratio)} lower.{favoured}"
        )
    elif ratio <= 1.1:
        yield Finding(Grade.NOTE, "A linear model does as well", f"Their prediction errors are within 10%.{favoured}")
    elif ratio > 1.1:
        advice = favoured or " Fit Process() or Linear() instead."
        evidence = f"Its prediction error is {_saving(1 / ratio)} lower than this model's.{advice}"
        yield Finding(Grade.NOTE if favoured else Grade.CAUTION, "A linear model does better", evidence)


def _experiment(case: Evidence) -> Iterator[Finding]:
    inputs, _ = case.channels
    names = np.array(inputs.names)
    if case.train:
        faults = input_warnings(case.train.stacked()[0], inputs.names)
    else:
        faults = [f"The input '{name}' was constant." for name in names[inputs.low == inputs.high]] * case.has_range
    if faults:
        yield Finding(Grade.CAUTION, "The training experiment was weak", " ".join([*faults[:3], _NEW_TEST]))
    if len(still := names[(np.ptp(case.data.stacked()[0], axis=0) == 0) & (inputs.low < inputs.high)]):
        yield Finding(Grade.NOTE, "Not every input was tested", f"These data do not move {listed(still)}.")


def _range(case: Evidence) -> Iterator[Finding]:
    ranges = case.ranges
    if len(outside := ranges["outside"][ranges["outside"] > 0.02]):
        evidence = (
            f"Up to {outside.max():.0%} of the samples of {listed(outside.index)} lie where the model had no data."
        )
        yield Finding(Grade.NOTE, "The test goes beyond the training range", evidence)


def _residuals(case: Evidence) -> Iterator[Finding]:
    peaks = np.abs(case.residuals.inputs).max(axis=0)
    strong = np.where(peaks > np.maximum(0.25, 1.5 * case.residuals.input_band), peaks, 0.0)
    if strong.any():
        i, j = np.unravel_index(strong.argmax(), strong.shape)
        output, cause = listed([case.model.output_names[i]]), listed([case.model.input_names[j]])
        evidence = (
            f"The errors of {output} correlate with {cause} ({strong[i, j]:.2f}). More lags, states or pieces may help."
        )
        yield Finding(Grade.NOTE, "Some of an input's effect is missed", evidence)


def _steps(case: Evidence) -> Iterator[Finding]:
    steps, scale = case.steps, case.channels[1].scale[:, None, None]
    sizes = np.abs(steps.responses * steps.sizes) / scale
    # An integrator's response doubles over the second half of the time, and that of a double integrator grows fourfold.
    explodes = (~(sizes[-1] <= np.maximum(10 * sizes[len(sizes) // 2], _DIVERGED))).any(axis=2)
    drifts = (np.isnan(steps.gains) & (sizes.max(axis=0) > 0.05)).any(axis=2) & ~explodes
    reverses = (steps.gains.prod(axis=2) < 0) & (sizes[-1].min(axis=2) > 0.2)
    if explodes.any():
        evidence = f"Under a constant input near the mean, {_pairs(case, explodes)} grows without bound."
        yield Finding(
            Grade.NOTE if case.feedback else Grade.CAUTION, "It is unstable", evidence + " Check that the plant is too."
        )
    if drifts.any():
        evidence = f"{_pairs(case, drifts)} still moves after {len(sizes):,} samples, as that of an integrator does."
        yield Finding(Grade.NOTE, "A step response does not settle", evidence[0].upper() + evidence[1:])
    if reverses.any():
        evidence = f"Steps up and down both move {_pairs(case, reverses)} the same way. Check that against the plant."
        yield Finding(Grade.NOTE, "A gain changes its sign", evidence)


def _pairs(case: Evidence, flags: Any) -> str:
    (i, j), *others = np.argwhere(flags)
    more = f" (and {len(others)} more)" if others else ""
    return f"the response of {listed([case.model.output_names[i]])} to {listed([case.model.input_names[j]])}{more}"


def _saving(ratio: float) -> str:
    return f"{1 - ratio:.0%}" if ratio > 0.01 else "over 99%"
