"""`cinesr enhance`: files to files."""

from pathlib import Path
from typing import Annotated, cast

import typer
from typer import Argument, Option

from cinesr.models.strength import DEFAULT_DENOISE

app = typer.Typer()


@app.command()
def enhance(
    source: Annotated[Path, Argument(metavar="SRC", help="A folder of DICOM, searched in depth.")],
    destination: Annotated[Path, Argument(metavar="DST", help="Gets a folder for each series.")],
    model: Annotated[str, Option(metavar="NAME_OR_FILE", help="The weights.")] = "default",
    scale: Annotated[float, Option(help="Times the acquired resolution, along each axis.")] = 2.0,
    denoise: Annotated[
        float, Option(help="The share of the noise to take out; 0 only sharpens.")
    ] = DEFAULT_DENOISE,
    device: Annotated[str, Option(help="auto, cpu or cuda:N.")] = "auto",
    all_views: Annotated[bool, Option("--all-views", help="Take cines of every view.")] = False,
    compression: Annotated[str, Option(help="none, or jpeg-ls, which is lossless.")] = "none",
    preview: Annotated[
        Path | None, Option(help="Also write a before/after animation (.gif, .png or .webp).")
    ] = None,
) -> None:
    """Sharpen the short-axis cines in a folder, without a node."""
    from cinesr.api import enhance_folder
    from cinesr.dicom.io.compression import Compression
    from cinesr.dicom.io.instance import silence_pydicom
    from cinesr_cli.progress import progress_bars

    silence_pydicom()
    with progress_bars() as progress:
        bar = progress.add_task("Reading headers", total=None)
        outcomes = enhance_folder(
            source,
            destination,
            model=model,
            scale=scale,
            denoise=denoise,
            device=device,
            all_views=all_views,
            compression=cast(Compression, compression),  # `enhance_folder` checks it
            preview=preview,
            on_progress=lambda done, total: progress.update(
                bar, description="Enhancing", completed=done, total=total
            ),
            on_outcome=lambda outcome: print(outcome, flush=True),
        )
    if {outcome.state for outcome in outcomes} - {"skipped"} != {"done"}:
        raise typer.Exit(1)
