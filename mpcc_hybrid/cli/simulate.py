"""`mpcc-hybrid simulate`."""

from pathlib import Path
from typing import Annotated, Any

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, Logs, ModelFile, ModelInputs, ModelOutputs, Plot, per_channel, text
from mpcc_hybrid.cli.files import check_outputs, load_model, save_csv, save_plot, written
from mpcc_hybrid.cli.logs import Reader, chosen, with_reader
from mpcc_hybrid.cli.terminal import show, write
from mpcc_hybrid.signals.writing import as_csv


@with_reader
def simulate(
    model_file: ModelFile,
    logs: Logs,
    *,
    out: Annotated[Path | None, text("The CSV file to write; standard output by default.", "FILE")] = None,
    warmup: Annotated[int | None, text("Take the state from the first N rows, with their outputs.", "N")] = None,
    x0: Annotated[str | None, text("Start from this state.", "X1,X2,...")] = None,
    inputs: ModelInputs = None,
    outputs: ModelOutputs = None,
    plot: Plot = None,
    as_json: Json = False,
    reader: Reader,
) -> None:
    """Run a model on the inputs in a log.

    It starts at rest under the first inputs, unless --warmup or --x0 is given. Only --warmup needs measured outputs.

    \b
    Examples:
      mpcc-hybrid simulate tank.json steps.csv --out response.csv --plot response.png
      mpcc-hybrid simulate tank.json tuesday.csv --warmup 50 > simulated.csv
    """
    check_outputs(out, plot=plot, inputs=[model_file, *logs])
    if warmup is not None and x0 is not None:
        raise ValueError("Give --warmup or --x0, not both.")
    if outputs and warmup is None:
        raise ValueError("Measured outputs only give the first state. Give --warmup with --outputs.")
    model = load_model(model_file, allow_lc=warmup is not None or x0 is not None)
    if warmup is None:
        data = _unmeasured(model, reader.read(logs, chosen(inputs, model.input_names), None, model.dt))
        state = per_channel(x0, "--x0")
        runs = [model.simulate(run.u, x0=model.rest(run.u[0])[0] if x0 is None else state) for run in data.runs]
    else:
        data = reader.read_for(model, logs, inputs, outputs)
        if not 0 < warmup < (longest := max(map(len, data.runs))):
            raise ValueError(f"--warmup must be from 1 to {longest - 1} for this log, not {warmup}.")
        runs = [model.simulate(run.u[warmup:], history=run[:warmup]) for run in data.runs if len(run) > warmup]
    result = _finite(model, runs)
    frame = result.to_frame().rename(index=lambda time: time + (warmup or 0) * model.dt, level="time")
    if out:
        save_csv(out, frame)
    if plot:
        save_plot(plot, result.plot)
    if out or as_json:
        facts = {"samples": len(result), "dt": model.dt, "notes": data.notes, "csv": out, "plot": plot}
        signals = {} if out else {"signals": frame.reset_index().to_dict("list")}
        show(as_json, facts | signals, f"Simulated {len(result)} samples.", *written(out, plot))
    else:
        write(as_csv(frame))


def _unmeasured(model: Any, data: Any) -> Any:
    """Data with inputs alone, in the model's order, and with its outputs not measured."""
    u = [run.u for run in data.runs]
    y = [run.y.repeat(len(model.outputs), axis=1) for run in data.runs]
    names = {"input_names": data.input_names, "output_names": model.output_names}
    return model.matched(mh.Dataset(u, y, data.dt, allow_missing=True, notes=data.notes, **names))


def _finite(model: Any, runs: list[Any]) -> Any:
    """The Dataset of simulations that did not diverge."""
    import numpy as np

    for run in runs:
        if not (finite := (np.abs(run.y) < 1e100).all(axis=1)).all():
            raise ValueError(f"The model diverges on these inputs, by sample {finite.argmin()}.")
    return model.dataset([run.u for run in runs], [run.y for run in runs])
