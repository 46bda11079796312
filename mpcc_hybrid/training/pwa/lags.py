"""The lags and the dead times that are tried for a lagged PWA model."""

from dataclasses import replace

from mpcc_hybrid.models.families.pwa import LaggedPWA
from mpcc_hybrid.training.data.delays import first_lags
from mpcc_hybrid.training.task import Task

MOST_PIECES = 32
"""Of each side, where the family does not say."""
LAGS = ((1, 1), (2, 2), (3, 1), (3, 3), (5, 2), (5, 5), (8, 4))
"""The (output_lags, input_lags) that are tried."""
_MOST_REGRESSORS = 24
_MOST_TO_SPAN_DELAYS = 120  # regressors
_MOST_PER_SIDE = 400  # parameters


def lag_choices(task: Task, family: LaggedPWA) -> list[LaggedPWA]:
    """The family with what it leaves open filled in, in each way that is worth a try, the smallest first."""
    count, inputs, outputs = len(task.data), len(task.data.input_names), len(task.data.output_names)
    found = first_lags(task.samples, soonest=int(task.findings.feedback)) if family.delay is None else []
    delays = [max(lag - (not family.feedthrough), 0) for lag in found] or [0]
    first, spread = min(delays), max(delays) - min(delays)
    # A gentle response is found late, so the inputs lie on both sides of it.
    settings = [(past, given, max(first - given // 2, 0)) for past, given in LAGS]
    spanning = [(past, given + spread, delay) for past, given, delay in settings[:3] if spread]
    choices: list[LaggedPWA] = []
    for setting in (*settings, *spanning, (1, 1, 0), (3, 3, 0)):
        past, given = family.output_lags or setting[0], family.input_lags or setting[1]
        width = past * outputs + given * inputs
        if not choices or width <= min(_MOST_TO_SPAN_DELAYS if setting in spanning else _MOST_REGRESSORS, count / 10):
            pieces = family.pieces or min(MOST_PIECES, max(_MOST_PER_SIDE // width, 2))
            delay = setting[2] if family.delay is None else family.delay
            choices.append(replace(family, pieces=pieces, output_lags=past, input_lags=given, delay=delay))
    return list(dict.fromkeys(choices))
