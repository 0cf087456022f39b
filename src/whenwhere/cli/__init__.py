"""The `whenwhere` command. Each subcommand imports what it needs, so that starting is quick."""

import atexit
import gc
import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

from whenwhere import __version__
from whenwhere.cli import asking, experiments, fitting, serving
from whenwhere.errors import WhenwhereError
from whenwhere.util.notes import printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, which hold users' data
    rich_markup_mode=None,
)
for command in (
    experiments.demo,
    fitting.inspect,
    fitting.fit,
    asking.recommend,
    asking.similar,
    asking.audience,
    fitting.update,
    fitting.retire,
    fitting.forget,
    fitting.backup,
    serving.serve,
    experiments.evaluate,
    experiments.compare,
    experiments.tune,
    experiments.reproduce,
    experiments.report,
    fitting.models,
):
    app.command(cls=asking.RecommendCommand if command is asking.recommend else None)(command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    plugins: Annotated[
        list[Path] | None,
        typer.Option(
            "--plugin",
            envvar="WHENWHERE_PLUGIN",
            exists=True,
            dir_okay=False,
            help="A Python file to run first, which registers your own models.",
        ),
    ] = None,
) -> None:
    """Recommendations for a user at a time and a place, from an event log."""
    if version:
        print(__version__)
        raise typer.Exit
    for plugin in plugins or ():
        runpy.run_path(str(plugin), run_name="whenwhere_plugin")


def main() -> None:
    # An id in any script must print, whatever the terminal's encoding.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports make many lasting objects. Collecting among them costs a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        app(prog_name="whenwhere")
    except WhenwhereError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
