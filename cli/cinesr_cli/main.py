"""The entry point: gathers the commands, and turns an expected error into one sentence."""

import importlib
import os
import pkgutil
import sys
from typing import Annotated

import typer

from cinesr.allocator import reuse_freed_memory
from cinesr.errors import CinesrError
from cinesr_cli import commands

app = typer.Typer(
    help="Sharpens short-axis cardiac cine MRI. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # its tracebacks can show patient data
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cinesr {version('cinesr')}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    if context.invoked_subcommand != "serve":  # it runs no network, and must stay small
        reuse_freed_memory()


def main() -> None:
    # Torch's threads would spin for milliseconds after each layer, and starve any other process.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    try:
        app(prog_name="cinesr")
    except CinesrError as error:
        sys.exit(str(error))
