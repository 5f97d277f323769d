"""`cinesr evaluate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from cinesr.errors import CinesrError
from cinesr_cli.node_options import Config

if TYPE_CHECKING:
    from cinesr.evaluation.report.tables import Table

app = typer.Typer()


@app.command()
def evaluate(
    data: Annotated[Path, Argument(help="A folder of DICOM.", exists=True, file_okay=False)],
    protocol: Annotated[
        list[str] | None,
        Option(
            metavar="256x96|50%",
            help="A faster protocol to sign off: frequency samples by phase lines, or a share of "
            "the phase lines. Repeat for more.",
        ),
    ] = None,
    limit: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="Change edv_percent, esv_percent, ef_points, edge_percent, noise_percent or "
            "patients. Repeat for more.",
        ),
    ] = None,
    heartbeats: Annotated[
        int | None,
        Option(metavar="N", min=2, help="That a slice takes today.", show_default="the headers'"),
    ] = None,
    export: Annotated[
        Path | None,
        Option(help="Gets each simulated scan and its SR as DICOM.", file_okay=False),
    ] = None,
    model: Annotated[
        list[str] | None,
        Option(
            metavar="NAME_OR_FILE", help="Repeat to compare models.", show_default="the settings'"
        ),
    ] = None,
    denoise: Annotated[
        float | None,
        Option(help="From 0, which only sharpens, to 1.", show_default="the settings'"),
    ] = None,
    factor: Annotated[
        list[str] | None,
        Option(
            help="1 (as acquired) to 8 along each axis, or phase-3x, scanner-3x, small-matrix-2x "
            "or noisy-2x with any number, or radial-32 (spokes). Repeat for more.",
            show_default="without --protocol, 1 to 4 and those four",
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
    config: Config = None,
) -> None:
    """Test a shorter breath-hold on a folder of cines, or score models on it."""
    from rich.console import Console

    try:
        from cinesr.evaluation import run
        from cinesr.evaluation.report import tables, writer
    except ModuleNotFoundError as error:
        raise CinesrError(f"Evaluation needs {error.name}: install the `train` extra.") from None
    from cinesr.dicom.cine.selection import Rules
    from cinesr.dicom.io.instance import silence_pydicom
    from cinesr.evaluation.cases import DEFAULT_CASES, parse_case
    from cinesr.evaluation.limits import parse_limits
    from cinesr.evaluation.methods import ModelSettings, label
    from cinesr.evaluation.plan import Plan
    from cinesr.evaluation.protocols import parse_protocol
    from cinesr.models.inference import load_model
    from cinesr.node.settings.loading import load_settings

    silence_pydicom()
    settings = load_settings(config, denoise=denoise)
    plan = Plan(
        cases=(*map(parse_protocol, protocol or ()), *map(parse_case, factor or ()))
        or DEFAULT_CASES,
        limits=parse_limits(limit or ()),
        models={label(name): load_model(name, device) for name in model or [settings.model]},
        contours=contours,
        every=every,
        # The other rules may pick out the fast protocol, whose full scans are what is wanted here.
        rules=Rules(settings.rules.views, also_descriptions=settings.rules.also_descriptions),
        enhancement=ModelSettings(settings.scale, settings.denoise),
        heartbeats=heartbeats,
        export=export,
    )
    if (data / "train").is_dir() and (data / "validation").is_dir():
        data /= "validation"
        typer.echo(f"Scoring {data} only: a model's training images would flatter it.")
    with _writing(out):
        out.mkdir(parents=True, exist_ok=True)  # now, so that no long run is lost
    with Console(stderr=True).status("Reading headers") as status:
        results, pictures = run.evaluate(
            data,
            plan,
            lambda *counts: status.update("Study {} of {}, {} slices done".format(*counts)),
        )
    for table in tables.tabulate(results) if factor or not protocol else ():
        _show(table)
    with _writing(out):
        numbers, page = writer.write_report(results, pictures, out)
    for verdict in results.verdicts:
        typer.echo(verdict.sentence)
    for warning in results.warnings:
        typer.echo(f"Warning: {warning}")
    held = sum(len(score.held) for score in results.scores)
    typer.echo(f"Slices: {results.slices}. Results held: {held}. See {page} and {numbers}.")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CinesrError(f"Cannot write to {folder}: {error.strerror}.") from None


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
