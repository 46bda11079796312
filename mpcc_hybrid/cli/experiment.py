"""`mpcc-hybrid experiment`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json, Plot, bounds, entries, per_channel, text
from mpcc_hybrid.cli.files import check_outputs, load_model, save_plot, written
from mpcc_hybrid.cli.terminal import show


def experiment(
    model_file: Annotated[Path | None, Argument(metavar="[MODEL]", help="A rough model, if there is one.")] = None,
    *,
    out: Annotated[Path, text("Write the signals as CSV.", "FILE")],
    u_bounds: Annotated[
        str | None, text("Input bounds: 0:100, or valve=0:100. By default the training range.", "BOUNDS")
    ] = None,
    y_bounds: Annotated[str | None, text("Bounds on the predicted outputs, or on the set-points.", "BOUNDS")] = None,
    samples: Annotated[int | None, text("The length of the test; by default 20 settling times.", "N")] = None,
    settling_time: Annotated[float | None, text("The plant's settling time; by default the model's.", "TIME")] = None,
    dt: Annotated[float | None, text("The sample time, where there is no model.", "TIME")] = None,
    move_limit: Annotated[str | None, text("The greatest change of a signal in one sample.", "VALUES")] = None,
    feedback: Annotated[bool, Option("--feedback", help="Design set-points for a closed loop, not inputs.")] = False,
    disturbances: Annotated[str, text("Inputs that cannot be moved.", "NAMES")] = "",
    levels: Annotated[int | None, text("Levels per signal; by default 2 for a linear model, else 5.", "N")] = None,
    seed: Annotated[int, Option(help="The seed of the random signals.", metavar="N")] = 0,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Design the inputs for the next plant test.

    \b
    Examples:
      mpcc-hybrid experiment tank.json --u-bounds 30:70 --move-limit 5 --out test.csv --plot test.png
      mpcc-hybrid experiment --settling-time 600 --dt 5 --u-bounds steam=20:40,reflux=50:60 --out test.csv
      mpcc-hybrid experiment reactor.json --feedback --y-bounds 347:353 --out set_points.csv
    """
    check_outputs(out, plot=plot, inputs=[model_file])

    def spans(given: str | None, option: str) -> Any:
        found = bounds(given, option)
        return tuple(zip(*found.values(), strict=True)) if isinstance(found, dict) and 0 in found else found

    test = mh.design_experiment(
        load_model(model_file) if model_file else None,
        u_bounds=spans(u_bounds, "--u-bounds"),
        y_bounds=spans(y_bounds, "--y-bounds"),
        samples=samples,
        settling_time=settling_time,
        dt=dt,
        move_limit=per_channel(move_limit, "--move-limit"),
        feedback=feedback,
        disturbances=entries([disturbances]),
        levels=levels,
        seed=seed,
    )
    test.to_csv(out)
    if plot:
        save_plot(plot, test.plot)
    facts = {"samples": len(test.u), "dt": test.dt, "settling_time": test.settling_time, "channels": test.names}
    line = f"{len(test.u):,} samples of {', '.join(test.names)}, for a settling time of {test.settling_time:.3g}."
    show(as_json, facts | {"csv": out, "plot": plot}, line, *written(out, plot))
