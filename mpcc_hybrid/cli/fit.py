"""`mpcc-hybrid fit`."""

import time
import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mpcc_hybrid as mh
from mpcc_hybrid.cli import arguments
from mpcc_hybrid.cli.arguments import Json, Logs, Warmup, columns, text
from mpcc_hybrid.cli.files import check_outputs, written
from mpcc_hybrid.cli.logs import Reader, with_reader
from mpcc_hybrid.cli.scoring import score_facts
from mpcc_hybrid.cli.terminal import show, working

_FEWEST_HELD_OUT = 5


@with_reader
def fit(
    logs: Logs,
    *,
    inputs: Annotated[list[str], text("Input columns, by name or position from 0.", "NAMES", "--inputs", "-i")],
    outputs: Annotated[list[str], text("Output columns. NAME=COLUMN renames one.", "NAMES", "--outputs", "-o")],
    out: Annotated[Path | None, text("Save the model as JSON.", "FILE")] = None,
    report: Annotated[Path | None, text("Write the HTML report.", "FILE")] = None,
    family: Annotated[
        str | None, text(f"One of {', '.join(arguments.FAMILIES).lower()}. By default all are searched.", "NAME")
    ] = None,
    split: Annotated[
        float | None, text("The share to train on, 0.7 by default. The rest is held out.", "SHARE")
    ] = None,
    test: Annotated[list[Path] | None, text("Test on this log instead of a split.", "LOG")] = None,
    test_inputs: Annotated[list[str] | None, text("Test on these input columns instead.", "NAMES")] = None,
    test_outputs: Annotated[list[str] | None, text("The output columns of that test.", "NAMES")] = None,
    test_rows: Annotated[str | None, text("Test on these samples instead; see --rows.", "START:STOP")] = None,
    warmup: Warmup = None,
    feedback: Annotated[
        bool | None,
        Option("--feedback/--open-loop", help="Whether a controller moved the inputs. By default detected."),
    ] = None,
    effort: Annotated[float, Option(help="Above 1 searches longer, and below 1 less.", metavar="X")] = 1.0,
    seed: Annotated[int, Option(help="The same seed gives the same model.", metavar="N")] = 0,
    workers: Annotated[
        str | None, text("Parallel jobs, or a Dask scheduler's address. By default all cores.", "N")
    ] = None,
    as_json: Json = False,
    reader: Reader,
) -> None:
    """Learn a model from a log, and score it on held-out data.

    \b
    Examples:
      mpcc-hybrid fit rig.csv --inputs valve,fan --outputs level --out tank.json --report tank.html
      mpcc-hybrid fit rig.csv -i valve -o level --family "pwa(pieces=3)" --test tuesday.csv
      mpcc-hybrid fit loop.csv -i valve -o level --family "process(order=1)"
      mpcc-hybrid fit rig.mat -i U -o Y --test-inputs U_val --test-outputs Y_val --dt 0.2
    """
    from mpcc_hybrid.report.origin import renamed

    check_outputs(out, report, inputs=[*logs, *(test or [])])
    separate = test or test_inputs or test_outputs or test_rows
    if separate and split is not None:
        raise ValueError("Give --split or a test set, not both.")
    if bool(test_inputs) != bool(test_outputs):
        raise ValueError("Give both --test-inputs and --test-outputs.")
    structure = arguments.family(family) if family else None
    train = held_out = reader.read(logs, columns(inputs), columns(outputs))
    if separate:
        chosen = columns(test_inputs or inputs), columns(test_outputs or outputs)
        held_out = replace(reader, rows=test_rows).read(test or logs, *chosen, train.dt)
    elif split != 1:
        train, held_out = train.split(0.7 if split is None else split)
    unseen = _check_test(train, held_out, warmup)

    start = time.perf_counter()
    found = mh.fit(
        train,
        structure,
        effort=effort,
        seed=seed,
        feedback=feedback,
        workers=int(workers) if workers and workers.lstrip("-").isdecimal() else workers,
    )
    seconds, model = time.perf_counter() - start, found.model
    if out:
        model.save(out)
    score = mh.evaluate(model, renamed(model, held_out), warmup)
    facts = {"family": model.family, "inputs": model.input_names, "outputs": model.output_names, "dt": model.dt}
    facts |= {"training_samples": len(train), "seconds": seconds, "held_out": unseen, **score_facts(score)}
    facts |= {"findings": asdict(found.findings), "criterion": found.criterion}
    facts |= {"ranking": found.ranking, "notes": train.notes, "model": out, "report": report}
    lines: list[Any] = (
        [] if found.ranking is None else [f"The best of {len(found.ranking)} models:", _leaders(found.ranking), ""]
    )
    lines += [f"{model.family}, fitted to {len(train)} samples (dt {model.dt:g}) in {seconds:.1f} s."]
    lines += [
        *str(model).splitlines()[1:],
        *(line for line in found.findings.lines() if line not in found.findings.faults()),
    ]
    lines += [f"Free run over {len(score.data)} {'held-out' if unseen else 'training'} samples:", score.to_frame()]
    if report:
        with working("Writing the report"):
            verdict = mh.write_report(found, held_out, report, warmup=warmup).verdict
        facts["verdict"] = asdict(verdict)
        lines += ["", *verdict.lines(), ""]
    show(
        as_json, facts, *lines, *(written(out, report) if out else [*written(report), "Give --out to save the model."])
    )


def _leaders(ranking: Any) -> Any:
    """The first rows of a ranking, with the one that was chosen and the best baseline if they come later."""
    baseline = ranking["remark"].eq("baseline")
    return ranking[(ranking.reset_index().index < 5) | ranking["chosen"] | (baseline & baseline.cumsum().eq(1))]


def _check_test(train: Any, test: Any, warmup: int | None) -> bool:
    """Refuse, before a long fit, a test set that could not be scored after it. Returns whether it is unseen."""
    from mpcc_hybrid.report.origin import MOSTLY_UNSEEN, shared_share
    from mpcc_hybrid.signals.dataset import same_rate

    if (len(test.input_names), len(test.output_names)) != (len(train.input_names), len(train.output_names)):
        raise ValueError(f"The test set's channels differ from those for training: {test!r} and {train!r}.")
    if not same_rate(test.dt, train.dt):
        raise ValueError(f"The test set's sample time is {test.dt:g}, but that for training is {train.dt:g}.")
    if warmup is not None and warmup < 1:
        raise ValueError(f"--warmup must be at least 1, not {warmup}.")
    if (longest := max(map(len, test.runs))) < (needed := (warmup or 1) + _FEWEST_HELD_OUT):
        raise ValueError(f"Too few samples: {longest} are held out, and a score needs {needed}.")
    seen = 1.0 if test is train else shared_share(test, train)
    if seen > MOSTLY_UNSEEN:
        warnings.warn(
            f"{seen:.0%} of the scored samples are training data, so the scores flatter the model.", stacklevel=1
        )
    return seen <= MOSTLY_UNSEEN
