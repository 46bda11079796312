"""`mpcc-hybrid inspect`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from mpcc_hybrid.cli.arguments import Json, Plot
from mpcc_hybrid.cli.files import check_outputs, save_plot, written
from mpcc_hybrid.cli.logs import Reader, with_reader
from mpcc_hybrid.cli.terminal import show

_MOST_PANELS = 24


@with_reader
def inspect(
    log: Annotated[Path, Argument(metavar="LOG", help="A file in any format that fit reads.")],
    *,
    plot: Plot = None,
    as_json: Json = False,
    reader: Reader,
) -> None:
    """List the channels of a log, its sample time, gaps and faults.

    \b
    Examples:
      mpcc-hybrid inspect rig.csv
      mpcc-hybrid inspect history.csv.gz --plot history.png
    """
    import pandas as pd

    from mpcc_hybrid.signals.read import local_file
    from mpcc_hybrid.signals.survey import survey

    check_outputs(plot=plot, inputs=[log])
    if reader.rows:
        raise ValueError("inspect shows the whole log, and takes no --rows.")
    entries, long_form, fullest, notes = survey(local_file(log), reader.options())
    channels = [entry for entry in entries if entry.holds == "numbers"]
    if not channels:
        raise ValueError(f"{log} has no channel of numbers. {' '.join(notes[:1])}")
    rows = pd.DataFrame(map(_facts, entries)).rename_axis(None if long_form else "position")
    dt, runs = (fullest.dt, [len(y) for _, y in fullest.runs]) if fullest else (None, [])
    facts = {"long_form": long_form, "dt": dt, "runs": runs, "channels": rows, "notes": notes, "plot": plot}
    table = rows[rows.holds == "numbers"].drop(columns="holds").dropna(axis=1, how="all")
    table = table.astype({"samples": int, "missing": int}).assign(trend=[_trend(entry) for entry in channels])
    rest = ", ".join(f"{e.name or j} ({e.holds})" for j, e in enumerate(entries) if e.holds != "numbers")
    lines: list[Any] = [f"{len(channels)} {'tag(s) in long form' if long_form else 'channel(s)'}:", table]
    lines += [f"Other columns: {rest}."] * bool(rest)
    if fullest:
        rate = f"Sample time {dt:.6g} s" if dt else "No sample time was found; give --time or --dt"
        lines += [f"{rate}. The most complete channel has {sum(runs)} samples in {len(runs)} run(s)."]
    lines += [f"Note: {note}" for note in notes]
    if plot:
        save_plot(plot, lambda: _panels(channels[:_MOST_PANELS], dt))
        lines += [f"The plot shows the first {_MOST_PANELS} channels."] * (len(channels) > _MOST_PANELS)
    show(as_json, facts, *lines, *written(plot))


def _facts(entry: Any) -> dict[str, Any]:
    import numpy as np

    facts, known = {"name": entry.name, "holds": entry.holds, "unit": entry.unit}, ~np.isnan(entry.values)
    if known.any():
        values = entry.values[known]
        facts |= {"samples": len(values), "missing": (~known).sum(), "low": values.min(), "high": values.max()}
        steps = np.diff(np.unique([] if entry.times is None else entry.times[known & ~np.isnan(entry.times)]))
        facts |= {"step": np.median(steps), "longest_gap": steps.max()} if len(steps) else {}
    return facts


def _trend(entry: Any, width: int = 24) -> str:
    """A sparkline of a channel."""
    import numpy as np

    marks = "▁▂▃▄▅▆▇█" if (sys.stdout.encoding or "").lower().startswith("utf") else "_.-~^"
    values = entry.values[~np.isnan(entry.values)]
    parts = np.array_split(values - values[0], min(width, len(values)))  # so that a constant's means are exact
    means = np.array([part.mean() for part in parts])
    return "".join(marks[round(level)] for level in (means - means.min()) / (np.ptp(means) or 1) * (len(marks) - 1))


def _panels(channels: list[Any], dt: float | None) -> Any:
    """Each channel as it was logged, at its own times."""
    import matplotlib.pyplot as plt
    import numpy as np

    from mpcc_hybrid.signals.plots import label

    size = 9, 0.8 + 1.4 * len(channels)
    axes = np.ravel(plt.subplots(len(channels), sharex=True, figsize=size, layout="constrained")[1])
    start = min((np.nanmin(entry.times) for entry in channels if entry.times is not None), default=0)
    for axis, entry in zip(axes, channels, strict=True):
        t = np.arange(len(entry.values)) * (dt or 1) if entry.times is None else entry.times - start
        order = np.argsort(t, kind="stable")
        dots = "." if np.isfinite(entry.values).sum() < 300 or np.isnan(entry.values).mean() > 0.3 else ""
        axis.step(t[order], entry.values[order], where="post", linewidth=1, marker=dots)
        axis.set_title(label(entry.name, {entry.name: entry.unit}), loc="left", fontsize=9, parse_math=False)
        axis.grid(alpha=0.3)
    axes[-1].set_xlabel("time [s]" if dt else "sample")
    return axes
