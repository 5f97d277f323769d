"""`cinesr demo`: the whole path of a study, on this machine."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def demo(
    folder: Annotated[Path | None, Argument(help="DICOM to send instead of the phantom.")] = None,
    out: Annotated[Path, Option(help="Gets the results, in place of the last demo's.")] = Path(
        "cinesr-demo"
    ),
    stay: Annotated[
        bool | None,
        Option(help="Keep the console open until Enter is pressed.", show_default="in a terminal"),
    ] = None,
) -> None:
    """Send a beating phantom through a node to a stand-in PACS, over real DICOM."""
    from cinesr_cli.demo.run import run_demo

    run_demo(folder, out, sys.stdin.isatty() and sys.stdout.isatty() if stay is None else stay)
