"""The `mpcc-hybrid` command. Each command imports what it needs when it runs, so that `--help` answers at once."""

import os
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

import mpcc_hybrid
from mpcc_hybrid.cli import control, demo, experiment, export, fit, inspection, scoring, simulate
from mpcc_hybrid.cli.arguments import with_lists_joined
from mpcc_hybrid.cli.terminal import say

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    inspection.inspect,
    fit.fit,
    scoring.evaluate,
    scoring.report,
    simulate.simulate,
    control.control,
    experiment.experiment,
    export.export,
    demo.demo,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mpcc-hybrid {mpcc_hybrid.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """From a log of a plant to a model, a report on it, and a controller.

    \b
    Examples:
      mpcc-hybrid demo
      mpcc-hybrid inspect rig.csv
      mpcc-hybrid fit rig.csv --inputs valve --outputs level --out tank.json --report tank.html
      mpcc-hybrid control tank.json --reference 55 --u-bounds 0:100 --plot loop.png
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. An error or a warning is one line on standard error."""
    arguments = with_lists_joined(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"warning: {message}")
            status = app(arguments, prog_name="mpcc-hybrid", standalone_mode=False)
    except Exception as error:
        if os.environ.get("MPCC_HYBRID_TRACEBACK"):
            raise
        say(f"error: {_cause(error)}")
        return getattr(error, "exit_code", 1)
    if status == 130:
        say("error: Interrupted.")
    return status or 0


def _cause(error: Exception) -> str:
    """What went wrong, in words."""
    if hasattr(error, "format_message"):
        return f"{error.format_message().rstrip('.')}. See --help."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, ValueError | TypeError | OSError | ImportError | RuntimeError):
        return str(error)
    return f"{type(error).__name__}: {error} (set MPCC_HYBRID_TRACEBACK=1 to see where)"
