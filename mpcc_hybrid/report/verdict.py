"""Whether to trust a model, in plain words. Each check gives findings, and the worst finding sets the grade."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from mpcc_hybrid.report.evidence import Evidence
from mpcc_hybrid.report.horizon import HOLD, MODEL
from mpcc_hybrid.report.residuals import correlations
from mpcc_hybrid.report.words import amount, duration, listed
from mpcc_hybrid.signals.arrays import Array
from mpcc_hybrid.training.data.excitation import input_warnings

GOOD_FIT, POOR_FIT = 0.8, 0.5
_DIVERGED = 10.0  # an error of this many standard deviations
_FEW_SAMPLES = 100


class Grade(StrEnum):
    """From worst to best, and then a note, which does not count toward the verdict."""

    POOR = "poor"
    CAUTION = "caution"
    GOOD = "good"
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    """One thing that a check found: a short `claim`, and the `evidence` for it."""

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
    checks = (_independence, _free_run, _against_holding, _against_linear, _experiment, _range, _residuals, _steps)
    findings = sorted((found for check in checks for found in check(case)), key=lambda f: list(Grade).index(f.grade))
    worst = findings[0]
    reason = worst.claim[0].lower() + worst.claim[1:]
    if worst.grade is Grade.POOR:
        return Verdict(Grade.POOR, f"Do not rely on this model: {reason}.", tuple(findings))
    if worst.grade is Grade.CAUTION:
        return Verdict(Grade.CAUTION, f"Use this model with care: {reason}.", tuple(findings))
    return Verdict(Grade.GOOD, "This model can be trusted within the range of the data.", tuple(findings))


def _independence(case: Evidence) -> Iterator[Finding]:
    if not case.held_out:
        evidence = f"{case.seen:.0%} of these samples are training data, so every figure here flatters the model."
        yield Finding(Grade.CAUTION, "It has not been tested on new data", evidence)
    if (scored := int((~np.isnan(case.score.measured)).any(axis=1).sum())) < _FEW_SAMPLES:
        yield Finding(Grade.CAUTION, "The test is short", f"Only {scored} samples were scored.")


def _free_run(case: Evidence) -> Iterator[Finding]:
    scores = case.score.to_frame()
    names, fits, errors = np.array(scores.index), scores["bfr"].to_numpy(), scores["rmse"].to_numpy()
    spread = np.fmax(case.channels[1].scale, scores["rmse"] / (1 - scores["bfr"]))  # in training or here
    if (diverged := errors > _DIVERGED * spread.to_numpy()).any():
        evidence = f"Run from the inputs alone, {listed(names[diverged])} left the measured range far behind."
        yield Finding(Grade.POOR, "It diverges in simulation", evidence)
        return
    if (unjudged := np.isnan(fits)).any():
        evidence = f"{listed(names[unjudged])} is constant or not measured in these data."
        yield Finding(Grade.CAUTION, "Not every output could be tested", evidence)
    left = ~unjudged
    for applies, grade, claim, remark in _kinds_of_fit(case, fits, errors):
        chosen, left = np.flatnonzero(applies & left), left & ~applies
        if len(chosen):
            i = chosen[fits[chosen].argmin()]
            which = "the measurements" if len(chosen) == len(names) else listed(names[chosen])
            worst = f"the worst, '{names[i]}'," if len(chosen) > 1 else "it"
            error = amount(errors[i], case.data.units.get(names[i], ""))
            evidence = f"Run from the inputs alone, {worst} has a fit of {fits[i]:.1%} and an RMS error of {error}."
            yield Finding(grade, claim.format(which), f"{evidence} {remark}".strip())


def _kinds_of_fit(case: Evidence, fits: Array, errors: Array) -> list[tuple[Any, Grade, str, str]]:
    """(the outputs that it applies to, grade, claim, remark). An output takes the first that applies."""
    left_over, ahead = correlations(case.score), case.horizon.rmse
    noisy = (np.abs(left_over.own[1:]).max(axis=0) < np.maximum(0.15, 1.5 * left_over.own_band)) & (fits > 0.2)
    quiet = errors < (1 - GOOD_FIT) * case.channels[1].scale
    predicts = ahead[MODEL][-1] < 0.5 * ahead[HOLD][-1]
    advice = "Try a longer log with more steps, another family, or an input that was left out."
    return [
        (fits >= GOOD_FIT, Grade.GOOD, "It follows {}", ""),
        (noisy, Grade.CAUTION, "Noise hides much of {}", "What is left looks like noise, which no model predicts."),
        (quiet, Grade.CAUTION, "The test hardly moves {}", "The error is small beside the spread in training."),
        (fits >= POOR_FIT, Grade.CAUTION, "It follows {} only roughly", ""),
        (predicts, Grade.CAUTION, "It drifts away from {}", "It predicts well, so feedback can correct that."),
        (fits < POOR_FIT, Grade.POOR, "It does not follow {}", advice),
    ]


def _against_holding(case: Evidence) -> Iterator[Finding]:
    model, hold = case.horizon.rmse[MODEL][-1], case.horizon.rmse[HOLD][-1]
    moves = hold > 0
    if not moves.any():
        return
    ratios, names = model[moves] / hold[moves], np.array(case.model.output_names)[moves]
    ahead = duration(int(case.horizon.steps[-1]), case.model.dt)
    if (ratios < 1).all():
        share = f"{'at most ' * (len(ratios) > 1)}{ratios.max():.0%}"
        evidence = f"Predicting {ahead} ahead, its error is {share} of that baseline's."
        yield Finding(Grade.GOOD, "It beats holding the last value", evidence)
    else:
        evidence = f"Predicting {listed(names[~(ratios < 1)])} {ahead} ahead, it is no better than assuming no change."
        yield Finding(
            Grade.CAUTION if (ratios < 1).any() else Grade.POOR, "It does not beat holding the last value", evidence
        )


def _against_linear(case: Evidence) -> Iterator[Finding]:
    if case.linear_score is None:
        return
    with np.errstate(all="ignore"):
        ours, theirs = (
            np.nansum((s.to_frame()["rmse"] / case.channels[1].scale) ** 2) for s in (case.score, case.linear_score)
        )
        ratio = np.sqrt(ours / theirs)
    favoured = " The linear model was fitted to these very data, which favours it." * (case.train is None)
    if ratio < 0.9:
        yield Finding(
            Grade.GOOD, "It beats a linear model", f"Its simulation error is {_saving(ratio)} lower.{favoured}"
        )
    elif ratio <= 1.1:
        yield Finding(Grade.NOTE, "A linear model does as well", f"Their simulation errors are within 10%.{favoured}")
    elif ratio > 1.1:
        evidence = f"Its simulation error is {_saving(1 / ratio)} lower than this model's.{favoured}"
        yield Finding(Grade.NOTE if favoured else Grade.CAUTION, "A linear model does better", evidence)


def _experiment(case: Evidence) -> Iterator[Finding]:
    inputs, _ = case.channels
    names = np.array(inputs.names)
    if case.train:
        faults = input_warnings(case.train.stacked()[0], inputs.names)
    else:
        faults = [f"The input '{name}' was constant." for name in names[inputs.low == inputs.high]] * case.has_range
    if faults:
        yield Finding(Grade.CAUTION, "The training experiment was weak", " ".join(faults[:3]))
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
        yield Finding(Grade.CAUTION, "It is unstable", evidence + " Check that the plant is too.")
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
