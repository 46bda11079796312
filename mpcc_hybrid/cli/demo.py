"""`mpcc-hybrid demo`: the whole path on the two tanks of the paper's section 6.3."""

import time
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import mpcc_hybrid as mh
from mpcc_hybrid.cli.arguments import Json
from mpcc_hybrid.cli.control import FLAGGED, loop_facts
from mpcc_hybrid.cli.files import check_outputs, save_plot, written
from mpcc_hybrid.cli.scoring import score_facts
from mpcc_hybrid.cli.terminal import show, working

_TRAINING_SAMPLES = 5000
_SET_POINTS = (0.42, 0.3, 0.5)  # the input's range allows a steady x2 from 0.23 to 0.59
_HOLD, _SETTLED = 60, 10  # samples at each set-point, and the last of them, over which the offset is taken
_PUMP = (0.95, 1.2)
_START = (0.64, 0.284)  # at rest under u = 1
_PLOTTED = 200


def demo(
    plot: Annotated[Path, Option(help="Where to save the plot.", metavar="FILE")] = Path("mpcc-hybrid-demo.png"),
    as_json: Json = False,
) -> int:
    """Learn two tanks from a log, and control them.

    Fits a piecewise-affine model to a log that ships with the package, then controls the true plant with the
    default tuning, on the sqp solver and on IPOPT. The first run also compiles the numerical kernels.

    \b
    Example:
      mpcc-hybrid demo --plot tanks.png
    """
    import pandas as pd

    from mpcc_hybrid import plants

    check_outputs(plot=plot)
    data = mh.read(plants.SIGMA2_LOG, inputs=["u"], outputs=["x1", "x2"], time="time")
    train, test = data[:_TRAINING_SAMPLES], data[_TRAINING_SAMPLES:]
    start = time.perf_counter()
    model = mh.fit(train, mh.PWA(pieces=7, output_lags=1, input_lags=1)).model
    seconds, score = time.perf_counter() - start, mh.evaluate(model, test)
    if not as_json:
        fitted = f"{model.family}, fitted to {len(train)} samples of two tanks in {seconds:.1f} s."
        show(False, {}, fitted, f"Free run over {len(score.data)} held-out samples:", score.to_frame(), "")
    loops = {}
    for solver in ("sqp", "ipopt"):
        with working(f"Controlling with {solver}"):
            loops[solver] = _closed_loop(model, plants.sigma2(), solver)
    save_plot(plot, lambda: _plot(score, loops))
    table = pd.DataFrame(map(loop_facts, loops.values()), pd.Index(loops, name="solver"))
    table.insert(1, "offset", list(map(_offset, loops.values())))
    facts = {"family": model.family, "seconds": seconds, **score_facts(score), "control": table, "plot": plot}
    heading = (
        f"Control of x2 in the true plant, through {len(_SET_POINTS)} set-points. The offset is the largest error in "
        f"the last {_SETTLED} samples at each."
    )
    show(as_json, facts, heading, table, "", *written(plot))
    return FLAGGED if table["flagged"].any() else 0


def _closed_loop(model: Any, plant: Any, solver: str) -> Any:
    mpc = mh.MPC(mh.OCP(model, output_weight={"x1": 0}, u_bounds=_PUMP), solver, u_prev=[1.0])
    reference = [(0.0, level) for level in _SET_POINTS for _ in range(_HOLD)]
    return mh.closed_loop(mpc, plant, reference=reference, x0=_START, preview=False)


def _offset(loop: Any) -> float:
    errors = abs(loop.y - loop.reference)[:, 1].reshape(-1, _HOLD)
    return float(errors[:, -_SETTLED:].max())


def _plot(score: Any, loops: dict[str, Any]) -> Any:
    """The model against held-out data on the left, and the two closed loops on the right."""
    import matplotlib.pyplot as plt

    from mpcc_hybrid.report.drawing import BLUE, GREY, INK, ORANGE, RED

    figure, axes = plt.subplots(2, 2, sharex="col", figsize=(11, 5.6), layout="constrained")
    (upper, level), (lower, pump) = axes
    for i, axis in enumerate((upper, lower)):
        axis.plot(score.measured[:_PLOTTED, i], color=GREY, linewidth=2.5, label="measured")
        axis.plot(score.predicted[:_PLOTTED, i], color=BLUE, linewidth=1.2, label="simulated")
    level.plot(loops["sqp"].reference[:, 1], color=INK, linewidth=1, drawstyle="steps-post", label="set-point")
    styles: list[Any] = [{"color": BLUE, "linewidth": 2.5}, {"color": ORANGE, "linestyle": "--"}]
    for (solver, loop), style in zip(loops.items(), styles, strict=True):
        level.plot(loop.y[:, 1], label=solver, **style)
        pump.plot(loop.u[:, 0], drawstyle="steps-post", **style)
    for bound in _PUMP:
        pump.axhline(bound, color=RED, linestyle=":", linewidth=1)
    upper.set(title=f"The model on held-out data: BFR {score.bfr:.3f}", ylabel="upper tank, x1")
    lower.set(xlabel="sample", ylabel="lower tank, x2")
    level.set(title="Control of the true plant", ylabel="lower tank, x2")
    pump.set(xlabel="sample", ylabel="pump, u, and its bounds")
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.grid(alpha=0.25)
    upper.legend(frameon=False)
    level.legend(frameon=False)
    return figure.axes
