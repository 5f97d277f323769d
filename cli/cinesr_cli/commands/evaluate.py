"""`cinesr evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cinesr.errors import CinesrError

if TYPE_CHECKING:
    from cinesr.evaluation.report.tables import Table

app = typer.Typer()


@app.command()
def evaluate(
    data: Annotated[Path, Argument(help="A folder of DICOM.", exists=True, file_okay=False)],
    model: Annotated[
        list[str] | None,
        Option(metavar="NAME_OR_FILE", help="Repeat to compare models.", show_default="default"),
    ] = None,
    factor: Annotated[
        list[str] | None,
        Option(
            help="1 (as acquired) to 8 along each axis, or phase-3x, scanner-3x, small-matrix-2x "
            "or noisy-2x with any number, or radial-32 (spokes). Repeat for more.",
            show_default="1 to 4, and those four",
        ),
    ] = None,
    contours: Annotated[
        Path | None,
        Option(help="Ventricular outlines, to compare volumes.", exists=True, file_okay=False),
    ] = None,
    every: Annotated[int, Option(metavar="N", min=1, help="Score one slice in N.")] = 1,
    out: Annotated[
        Path, Option(help="Gets results.json and report.html.", file_okay=False, writable=True)
    ] = Path("evaluation"),
    device: Annotated[str, Option(help="auto, cpu or cuda:N.")] = "auto",
) -> None:
    """Score models against zero-filling and bicubic on a folder of cines."""
    from rich.console import Console

    try:
        from cinesr.evaluation import cases, run
        from cinesr.evaluation.report import tables, writer
    except ModuleNotFoundError as error:
        raise CinesrError(f"Evaluation needs {error.name}: install the `train` extra.") from None
    from cinesr.dicom.instance import silence_pydicom
    from cinesr.evaluation.methods import label
    from cinesr.models.inference import load_model

    silence_pydicom()
    chosen = [cases.parse_case(text) for text in factor or ()] or cases.DEFAULT_CASES
    models = {label(name): load_model(name, device) for name in model or ["default"]}
    if (data / "train").is_dir() and (data / "validation").is_dir():
        data /= "validation"
        typer.echo(f"Scoring {data} only: a model's training images would flatter it.")
    with Console(stderr=True).status("Scoring") as status:
        results, exhibits = run.evaluate(
            data, models, chosen, contours, every, lambda done: status.update(f"{done} slices done")
        )
    for table in tables.tabulate(results):
        _show(table)
    try:
        numbers, page = writer.write_report(results, exhibits, out)
    except OSError as error:
        raise CinesrError(f"Cannot write to {out}: {error.strerror}.") from None
    held = sum(len(score.held) for score in results.scores)
    typer.echo(f"Slices: {results.slices}. Results held: {held}. See {page} and {numbers}.")


def _show(table: "Table") -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    shown = Table(
        *(Column(label, overflow="fold") for label in table.labels),
        *(
            Column(each.replace(" ", "\n"), justify="right", no_wrap=True)
            for each in table.headings
        ),
        box=box.SIMPLE_HEAD,
        padding=0,
        show_edge=False,
    )
    for row in table.rows:
        shown.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # a log has no margin to fold at
    console.print(table.title, style="bold")
    console.print(table.note, shown, "")
