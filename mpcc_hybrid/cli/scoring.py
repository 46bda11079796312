"""`mpcc-hybrid evaluate` and `mpcc-hybrid report`."""

import warnings
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, Logs, ModelFile, ModelInputs, ModelOutputs, Plot, Warmup, text
from mpcc_hybrid.cli.files import check_outputs, load_model, save_plot, written
from mpcc_hybrid.cli.logs import Reader, with_reader
from mpcc_hybrid.cli.terminal import show, working


@with_reader
def evaluate(
    model_file: ModelFile,
    logs: Logs,
    *,
    inputs: ModelInputs = None,
    outputs: ModelOutputs = None,
    warmup: Warmup = None,
    steps: Annotated[int | None, text("Score predictions this far ahead, in place of a free run.", "N")] = None,
    plot: Plot = None,
    as_json: Json = False,
    reader: Reader,
) -> None:
    """Score a model on a log.

    \b
    Examples:
      mpcc-hybrid evaluate tank.json tuesday.csv --plot tuesday.png
      mpcc-hybrid evaluate tank.json rig.mat --inputs U_val --outputs Y_val --steps 10 --json
    """
    from mpcc_hybrid.report.origin import trained_samples

    check_outputs(plot=plot, inputs=[model_file, *logs])
    model = load_model(model_file, allow_lc=steps is None)
    data = reader.read_for(model, logs, inputs, outputs)
    if known := trained_samples(model, data):
        rest = f" Give --rows {known}: to score only the rest." * (known < len(data) and not reader.rows)
        warnings.warn(
            f"The first {known} of these {len(data)} samples are the model's training data.{rest}", stacklevel=1
        )
    score = mh.evaluate(model, data, warmup) if steps is None else mh.predict(model, data, steps, warmup)
    if plot:
        save_plot(plot, score.plot)
    what = "Free run" if steps is None else f"Prediction {steps} sample(s) ahead"
    facts = {"steps": steps, **score_facts(score), "notes": data.notes, "plot": plot}
    show(as_json, facts, f"{what} over {len(score.data)} samples:", score.to_frame(), *written(plot))


@with_reader
def report(
    model_file: ModelFile,
    logs: Logs,
    *,
    out: Annotated[Path, text("The HTML file to write.", "FILE")],
    train: Annotated[list[Path] | None, text("The log that the model was trained on.", "LOG")] = None,
    inputs: ModelInputs = None,
    outputs: ModelOutputs = None,
    warmup: Warmup = None,
    title: Annotated[str | None, text("The page's heading.", "TEXT")] = None,
    as_json: Json = False,
    reader: Reader,
) -> None:
    """Write a page that says whether a model is fit for control.

    If the log starts with the model's training data, only the rest is scored.

    \b
    Examples:
      mpcc-hybrid report tank.json rig.csv --out tank.html
      mpcc-hybrid report tank.json tuesday.csv --train rig.csv --out tuesday.html
    """
    check_outputs(out, inputs=[model_file, *logs, *(train or [])])
    model = load_model(model_file)
    data = reader.read_for(model, logs, inputs, outputs)
    trained = replace(reader, rows=None).read_for(model, train, inputs, outputs) if train else None
    with working("Writing the report"):
        case = mh.write_report(model, data, out, train=trained, warmup=warmup, title=title)
    facts = {"verdict": asdict(case.verdict), **score_facts(case.score), "notes": data.notes, "report": out}
    show(as_json, facts, *case.verdict.lines(), *written(out))


def score_facts(score: Any) -> dict[str, Any]:
    """A Score for JSON."""
    pooled = {"bfr": score.bfr, "r2": score.r2, "rmse": score.rmse}
    return {"samples": len(score.data), **pooled, "scores": score.to_frame()}
