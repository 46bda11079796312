"""Whether a model is fit for control. Each check gives findings, and the worst finding sets the grade."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from mpcc_hybrid.control.check import NOMINAL, VARIANT
from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.horizon import HOLD, LINEAR, MODEL
from mpcc_hybrid.report.words import amount, listed
from mpcc_hybrid.signals.spikes import Mask
from mpcc_hybrid.training.data.excitation import input_warnings

_GOOD, _POOR = 0.7, 1.5  # prediction errors, against those of holding the last value
_WRONG_GAIN, _FAR_GAIN = 1.25, 2.0  # factors. The second is the gain margin of a default controller.
_UNCERTAIN = 0.4  # the half-width of a gain's 95 % interval, against the output's strongest gain
_DIVERGED = 10.0  # an error of this many standard deviations
_RULED_OUT = 3.03  # standard errors: the radius of a 99 % confidence ellipse
_FEW_SAMPLES = 100
_NEW_TEST = "Run a plant test from design_experiment, and fit again."
_REFIT = "Fit again with these data included."
_OTHER_MODEL = "Let fit choose the family, raise its effort, or add an input that was left out."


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
    """Whether a model is fit for control. `print` gives it in words.

    Attributes:
        grade: "good", "caution" or "poor": that of the worst finding.
        headline: The verdict in one sentence.
        findings: Worst first. Each has a `grade`, which may also be "note", a short `claim`, and the `evidence` for it
            with what to do next.
    """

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
        _model_error,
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
        evidence = "The inputs did not move, or moved only through feedback. Log set-point changes, such as those of "
        yield Finding(Grade.POOR, "The log cannot identify the plant", evidence + "design_experiment(feedback=True).")
    if found.undetermined:
        # The loops on the variants show whether that matters.
        evidence = f"The standard error of {listed(found.undetermined)} is over half its size."
        yield Finding(Grade.NOTE, "The data do not determine every parameter", evidence)


def _gains(case: Evidence) -> Iterator[Finding]:
    """This covers the pairs that a model leaves out, which its variants lack too."""
    model = case.model
    if model.uncertainty is None:
        return
    gains = model.gains()
    sizes, errors = (
        gains[k].to_numpy().reshape(len(model.outputs), -1) * model.inputs.scale for k in ("gain", "standard_error")
    )
    if (wide := 1.96 * errors > _UNCERTAIN * np.abs(sizes).max(axis=1, keepdims=True)).any():
        evidence = f"The confidence interval is wide for {_pairs(case, wide)}; see model.gains(). {_NEW_TEST}"
        yield Finding(Grade.CAUTION, "A static gain is uncertain", evidence)


def _free_run(case: Evidence) -> Iterator[Finding]:
    """Disturbances spoil the free run of a correct model too, so only divergence counts against a model."""
    scores = case.score.to_frame()
    names, fits, errors = np.array(scores.index), scores["bfr"].to_numpy(), scores["rmse"].to_numpy()
    spread = np.fmax(case.channels[1].scale, scores["rmse"] / (1 - scores["bfr"]))  # in training or here
    diverged, linear = errors > _DIVERGED * spread.to_numpy(), case.linearised[0] if case.linearised else None
    # An integrator may drift off, and so may an unstable plant whose controller is left out.
    expected = linear and not linear.settles and (case.feedback or linear.samples_to_grow(2.0) > len(case.data))
    if diverged.any() and not expected:
        evidence = (
            f"Simulated from the inputs alone, {listed(names[diverged])} goes far beyond its range. {_OTHER_MODEL}"
        )
        yield Finding(Grade.POOR, "It diverges in simulation", evidence)
    elif not diverged.any() and not np.isnan(fits).all():
        i = np.nanargmin(fits)
        worst, error = (
            f"the worst output, '{names[i]}'," if len(names) > 1 else "it",
            amount(errors[i], case.data.units.get(names[i], "")),
        )
        evidence = f"Simulated from the inputs alone, {worst} has an RMS error of {error}, disturbances included."
        yield Finding(Grade.NOTE, f"Its fit in a free run is {fits[i]:.1%}", evidence)
    if (unjudged := np.isnan(fits) & ~diverged).any():
        evidence = (
            f"{listed(names[unjudged])} is constant or not measured in these data. Judge it on a log that moves it."
        )
        yield Finding(Grade.CAUTION, "Not every output could be tested", evidence)


def _mismatch(case: Evidence) -> Iterator[Finding]:
    """Errors of gain or dead time that are significant, and large against the default controller's margins."""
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
            evidence = f"In these data '{names[j]}' acts {found.delay[j]:.2g} samples later than in the model. {_REFIT}"
            yield Finding(Grade.CAUTION, "A dead time is too short", evidence)


def _prediction(case: Evidence) -> Iterator[Finding]:
    """Under feedback future inputs correlate with future noise, so a model is poor only if it is at every horizon."""
    model, hold = case.horizon.rmse[MODEL], case.horizon.rmse[HOLD]
    if not (moves := hold[-1] > 0).any():
        return
    with np.errstate(all="ignore"):
        ratios, names = np.nan_to_num(model / hold, nan=np.inf)[:, moves], np.array(case.model.output_names)[moves]
    last, ahead = ratios[-1], int(case.horizon.steps[-1])
    share = f"{'up to ' * (len(last) > 1)}{last.max():.0%}"
    share = "under 1%" if last.max() < 0.01 else share if last.max() < 100 else "over 10000%"
    evidence = f"Its error {ahead} sample(s) ahead is {share} of the error of holding the last measurement."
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
    if NOMINAL in lost and _gain_reverses(case):
        evidence = (
            "Near the mean operating point, its static gain (with several inputs, the determinant of the gains) passes "
            "through zero, and a default controller does not settle. If the plant does the same, choose input bounds "
            "and set-points on one side of that point, and run check_loop."
        )
        yield Finding(Grade.POOR, "Its gain reverses where a controller would work", evidence)
    elif NOMINAL in lost:
        yield Finding(Grade.POOR, "A default controller does not settle even on the model itself", _OTHER_MODEL)
    elif count := sum(name.startswith(VARIANT) for name in lost):
        evidence = (
            f"It does not settle on {count} of {variants} models that fit the data as well as this one. {_NEW_TEST}"
        )
        yield Finding(Grade.POOR, "It is too uncertain for a default controller", evidence)
    elif lost:
        evidence = f"It does not settle with: {'; '.join(lost)}. Give a longer response_time, or sample faster."
        yield Finding(Grade.CAUTION, "A default controller has little margin", evidence)
    else:
        others = f", and on {variants} other models that fit the data as well" * bool(variants)
        evidence = f"It settles with 30% more gain and with more dead time{others}."
        yield Finding(Grade.GOOD, "A default controller is robust", evidence)


def _gain_reverses(case: Evidence) -> bool:
    """Whether the determinant of the static gains changes its sign between the controller's operating points."""
    model = case.model
    if case.ocp is None or len(model.inputs) != len(model.outputs):
        return False
    gains = (model.gains(point.u)["gain"].to_numpy().reshape(len(model.inputs), -1) for point in case.ocp.tuner.points)
    return {-1.0, 1.0} <= {np.linalg.slogdet(matrix).sign for matrix in gains}


def _model_error(case: Evidence) -> Iterator[Finding]:
    """Without the training data of a fitted model, most of the evidence for it is missing. That is only a note."""
    if (possible := case.distance_to_instability < _RULED_OUT).any():
        partial = case.has_range and case.train is None
        advice = "Give the training data too, for a sharper test." if partial else _NEW_TEST
        evidence = (
            f"The data leave room for lags or dead time in {_pairs(case, possible)} that would make a default "
            f"controller unstable. {advice} Until then, give the controller a longer response_time."
        )
        yield Finding(Grade.NOTE if partial else Grade.CAUTION, "The dynamics are uncertain", evidence)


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
        yield Finding(
            Grade.CAUTION, "The training data excite the plant too little", " ".join([*faults[:3], _NEW_TEST])
        )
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


def _pairs(case: Evidence, flags: Mask) -> str:
    (i, j), *others = np.argwhere(flags)
    more = f" (and {len(others)} more)" if others else ""
    return f"the response of {listed([case.model.output_names[i]])} to {listed([case.model.input_names[j]])}{more}"


def _saving(ratio: float) -> str:
    return f"{1 - ratio:.0%}" if ratio > 0.01 else "over 99%"
