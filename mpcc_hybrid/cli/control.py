"""`mpcc-hybrid control`."""

import math
import warnings
from collections import Counter
from copy import copy
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, ModelFile, Plot, bounds, per_channel, text
from mpcc_hybrid.cli.export import controller_files, to_check, write_controller
from mpcc_hybrid.cli.files import check_outputs, load_model, save_csv, save_plot, written
from mpcc_hybrid.cli.logs import Reader
from mpcc_hybrid.cli.terminal import say, show, working

FLAGGED = 3
"""The exit status of a run in which a step failed."""

MAX_STEPS = 10_000_000


def control(
    model_file: ModelFile,
    *,
    reference: Annotated[
        list[str] | None,
        text("Set-points: 55, or 55,40, or level=55. Repeat it for a sequence.", "VALUES", "--reference", "-r"),
    ] = None,
    reference_file: Annotated[Path | None, text("A table of set-points, one row per sample.", "LOG")] = None,
    steps: Annotated[int | None, text("Samples to run; by default enough to settle.", "N")] = None,
    response_time: Annotated[
        float | None, text("Time to 90 % of a set-point step; by default the shortest that is robust.", "TIME")
    ] = None,
    horizon: Annotated[int | None, text("Samples to look ahead; by default chosen for the model.", "N")] = None,
    u_bounds: Annotated[
        str | None, text("Input bounds: 0:100, or valve=0:100. By default the training range.", "BOUNDS")
    ] = None,
    y_bounds: Annotated[str | None, text("Soft output bounds, as in :60 or level=:60.", "BOUNDS")] = None,
    hard: Annotated[bool, Option("--hard", help="Make --y-bounds hard.")] = False,
    move_limit: Annotated[str | None, text("The greatest change of an input in one sample.", "VALUES")] = None,
    output_weight: Annotated[str | None, text("Weight of tracking errors; by default 1 / variance.", "VALUES")] = None,
    move_weight: Annotated[str | None, text("Weight of input changes; by default tuned.", "VALUES")] = None,
    input_weight: Annotated[str | None, text("Weight of the inputs; 0 by default.", "VALUES")] = None,
    blocks: Annotated[str | None, text("Move blocking: a count (3), or block lengths (1,2,7).", "N")] = None,
    disturbance: Annotated[str | None, text("Inputs that are measured and not moved, as in feed=2.", "VALUES")] = None,
    solver: Annotated[str | None, text("sqp, search, ipopt, highs, scip, slsqp or direct.", "NAME")] = None,
    norm: Annotated[int, Option(help="The cost: 2 for squares, 1 for absolute values.", metavar="N")] = 2,
    plant: Annotated[Path | None, text("Simulate this model as the plant.", "MODEL")] = None,
    u_prev: Annotated[str | None, text("The steady inputs before the first step.", "VALUES")] = None,
    x0: Annotated[str | None, text("The plant's initial state, if it is not steady.", "X1,X2,...")] = None,
    noise: Annotated[str, text("Standard deviation of the noise on measurements.", "VALUES")] = "0",
    seed: Annotated[int, Option(help="The seed of that noise.", metavar="N")] = 0,
    out: Annotated[Path | None, text("Write the run as CSV.", "FILE")] = None,
    plot: Plot = None,
    save: Annotated[Path | None, text("Write the controller as JSON, for mpcc_hybrid.load.", "FILE")] = None,
    export: Annotated[
        Path | None, text("Write the controller: as C99 into a folder, or as an FMU if it ends in .fmu.", "PATH")
    ] = None,
    name: Annotated[
        str | None, text("The prefix of the names in C; by default the model file's.", "NAME", "--name")
    ] = None,
    as_json: Json = False,
) -> int:
    """Run a model predictive controller in a simulated closed loop.

    It also prints the loop's margins. Outputs without a set-point are not tracked. The exit status is 3 if a step
    failed. With --export or --save and no set-point, the controller is only written.

    \b
    Examples:
      mpcc-hybrid control tank.json --reference 55 --u-bounds 0:100 --move-limit 5 --plot loop.png
      mpcc-hybrid control oven.json -r top=180 -r top=220 --y-bounds wall=:90 --plant other.json
      mpcc-hybrid control tank.json --reference 55 --u-bounds 0:100 --export firmware
    """
    import numpy as np

    if name is not None and not export:
        raise ValueError("--name goes with --export.")
    exported = controller_files(export, name, model_file) if export else []
    check_outputs(out, save, *to_check(exported), plot=plot, inputs=[model_file, plant, reference_file])
    model, true_plant = load_model(model_file), load_model(plant, allow_lc=x0 is not None) if plant else None
    measured = per_channel(disturbance, "--disturbance") or {}
    if not isinstance(measured, dict):
        raise ValueError("--disturbance names its inputs, as in feed=2.")
    runs = not (export or save) or any([reference, reference_file, steps, out, plot, plant])
    wanted = _reference(model, reference, reference_file, steps) if runs else model.outputs.mean[None]
    tracked = np.isfinite(wanted[0])
    with working("Running the loop"):
        ocp = mh.OCP(
            model,
            horizon,
            response_time=response_time,
            output_weight=_output_weights(model, output_weight, tracked),
            move_weight=per_channel(move_weight, "--move-weight"),
            input_weight=per_channel(input_weight, "--input-weight"),
            u_bounds=_input_bounds(model, measured, u_bounds),
            y_bounds=bounds(y_bounds, "--y-bounds"),
            soft=not hard,
            move_limit=per_channel(move_limit, "--move-limit"),
            blocks=per_channel(blocks, "--blocks", int),
            disturbances=list(measured),
            norm=norm,
        )
        mpc = mh.MPC(ocp, solver, u_prev=_resting_inputs(ocp, u_prev))
        held = [measured[name] for name in ocp.dynamics.disturbance_names] if measured else None
        # Other solvers would take minutes over the closed loops of the check.
        check = mh.check_loop(mpc, disturbance=held) if solver in (None, "sqp") and ocp.tuner.points else None
        loop: Any = runs and mh.closed_loop(
            copy(mpc) if export or save else mpc,
            true_plant,
            reference=np.where(tracked, wanted, model.outputs.mean),
            steps=steps or len(wanted),
            x0=per_channel(x0, "--x0"),
            disturbance=held,
            noise=per_channel(noise, "--noise"),
            seed=seed,
        )
    if export:
        write_controller(mpc, exported)
    if save:
        mpc.save(save)
    margins = ["", *check.lines()] if check else []
    if not runs:
        about = {"horizon": ocp.horizon, "controller": save, "exported": exported}
        show(as_json, about, *margins[1:], *written(save, *exported))
        return 0
    if out:
        save_csv(out, loop.to_frame())
    if plot:
        save_plot(plot, loop.plot)
    facts, lines = _outcome(loop)
    facts |= {
        "response_time": ocp.tuning.response_time,
        "margins": check and check.margins,
        "plants": check and check.plants,
    }
    lines += margins
    show(
        as_json,
        facts | {"csv": out, "plot": plot, "controller": save, "exported": exported},
        *lines,
        *written(out, plot, save, *exported),
    )
    return _status(loop)


def loop_facts(loop: Any) -> dict[str, Any]:
    """The cost and the step times of a ClosedLoop."""
    import numpy as np

    median, high = np.percentile(1e3 * loop.seconds, [50, 95])
    return {"cost": loop.cost, "median_ms": median, "p95_ms": high, "flagged": int((~loop.success).sum())}


def _settling(model: Any) -> float:
    """Samples that the slowest step response takes."""
    from mpcc_hybrid.report.steps import step_responses

    return step_responses(model, model.inputs, model.outputs).slowest


def _output_weights(model: Any, given: str | None, tracked: Any) -> list[float | None]:
    """None where the default holds."""
    from mpcc_hybrid.control.problem import options

    weights = options.left_out_or_weights(per_channel(given, "--output-weight"), model.output_names, "output_weight")
    return [0.0 if not used else None if math.isnan(w) else w for w, used in zip(weights, tracked, strict=True)]


def _input_bounds(model: Any, measured: dict[str, float], given: str | None) -> Any:
    """Of the inputs that are moved. The training range holds for those that are left out."""
    from mpcc_hybrid.control.problem import options

    moved = [j for j, name in enumerate(model.input_names) if name not in measured]
    names, trained = [model.input_names[j] for j in moved], (model.inputs.low[moved], model.inputs.high[moved])
    return options.bounds(bounds(given, "--u-bounds") or {}, names, trained, "u_bounds")


def _resting_inputs(ocp: Any, given: str | None) -> Any:
    """The inputs before the first step: as given, or else those that hold the outputs near their means."""
    from mpcc_hybrid.control.problem import options

    model, moved = ocp.model, ocp.dynamics.moved
    holding = model.rest(model.inputs.mean, model.outputs.mean, moved, ocp.statement.scales.by_hand)[1][moved]
    usual = ocp.statement.admissible(holding[None], None)[0]
    return options.per_channel(per_channel(given, "--u-prev"), ocp.input_names, usual, "--u-prev")


def _reference(model: Any, levels: list[str] | None, path: Path | None, steps: int | None) -> Any:
    """One row of set-points per step, from whichever option was given."""
    if steps is not None and not 1 < steps <= MAX_STEPS:
        raise ValueError(f"--steps must be from 2 to {MAX_STEPS:,}, not {steps}.")
    if levels and not path:
        return _set_points(model, levels, steps)
    if path and not levels:
        return _table_of_set_points(model, path)
    raise ValueError("Give one of --reference and --reference-file.")


def _set_points(model: Any, given: list[str], steps: int | None) -> Any:
    """One row per step, with each set-point for an equal share of them, and infinity for an output without one."""
    import numpy as np

    from mpcc_hybrid.control.problem import options

    levels = [np.full(len(model.outputs), np.inf)]
    for entry in given:
        levels.append(
            options.per_channel(per_channel(entry, "--reference"), model.output_names, levels[-1], "--reference")
        )
    if not np.isfinite(levels[1]).any() or (np.isfinite(levels[1:]) != np.isfinite(levels[1])).any():
        raise ValueError("The first --reference must give a finite set-point for every output that is to have one.")
    steps = steps or len(given) * math.ceil(np.clip(1.5 * _settling(model), 40, 500))
    return np.array(levels[1:])[np.arange(steps) * len(given) // steps]


def _table_of_set_points(model: Any, path: Path) -> Any:
    """The columns that are named as the outputs, read as inputs are: a set-point holds until the next."""
    from mpcc_hybrid.signals.dataset import same_rate

    data = Reader(max_gap=MAX_STEPS).read([path], {name: name for name in model.output_names}, None, model.dt)
    if len(data.runs) > 1 or not same_rate(data.dt, model.dt):
        raise ValueError(f"{path} must hold one run with the model's sample time, {model.dt:g}, not {data!r}.")
    return data.u


def _outcome(loop: Any) -> tuple[dict[str, Any], list[Any]]:
    """A run for JSON, and as lines of text and tables."""
    import numpy as np
    import pandas as pd

    ocp, facts = loop.ocp, loop_facts(loop)
    wanted = np.where(ocp.tracked, loop.reference, np.nan)
    y = {"reference": wanted[-1], "last": loop.y[-1], "lowest": loop.y.min(axis=0), "highest": loop.y.max(axis=0)}
    y["rms_error"] = np.sqrt(np.mean((loop.y - wanted) ** 2, axis=0))
    u = {"last": loop.u[-1], "lowest": loop.u.min(axis=0), "highest": loop.u.max(axis=0)}
    u |= {"lower_bound": ocp.statement.get("u_min"), "upper_bound": ocp.statement.get("u_max")}
    tables = {
        "outputs": pd.DataFrame(y, pd.Index(ocp.output_names, name="output")),
        "inputs": pd.DataFrame(u, pd.Index(ocp.input_names, name="input")),
    }
    line = (
        f"{len(loop.u)} steps at horizon {ocp.horizon}: cost {facts['cost']:.5g}, "
        f"median step {facts['median_ms']:.3g} ms, {facts['flagged']} failed."
    )
    facts |= {"outside_training": int(loop.outside_training.sum()), **tables}
    return {"steps": len(loop.u), "horizon": ocp.horizon, **facts}, [line, tables["outputs"], "", tables["inputs"]]


def _status(loop: Any) -> int:
    if outside := loop.outside_training.sum():
        warnings.warn(f"In {outside} step(s) the plant was outside the range of the training data.", stacklevel=1)
    causes = Counter(str(status) for status, normal in zip(loop.status, loop.success, strict=True) if not normal)
    if causes:
        counts = ", ".join(f"{count} {cause}" for cause, count in causes.items())
        say(f"error: {causes.total()} step(s) failed, starting with step {loop.success.argmin()}: {counts}.")
    return FLAGGED if causes else 0
