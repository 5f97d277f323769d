"""`cinesr train` and `cinesr export`."""

from pathlib import Path
from typing import Annotated

import typer

from cinesr.errors import CinesrError

app = typer.Typer()


@app.command()
def train(
    recipe: Annotated[str, typer.Argument(help="A built-in recipe's name, or a TOML file.")],
    data: Annotated[Path, typer.Argument(help="A folder of DICOM.", exists=True, file_okay=False)],
    out: Annotated[Path, typer.Argument(help="Where the run is kept.", file_okay=False)],
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="NAME_OR_FILE",
            help="Fine-tune these weights, such as default, and compare the result with the "
            "shipped ones.",
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda:N.")] = "auto",
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Change a setting, as in network.factor=16."
        ),
    ] = None,
) -> None:
    """Train a model on a folder of cines. The same command takes up a stopped run."""
    from rich.progress import Progress

    try:
        from cinesr.training import trainer
    except ModuleNotFoundError as error:
        raise CinesrError(f"Training needs {error.name}: install the `train` extra.") from None
    from cinesr.dicom.io.instance import silence_pydicom
    from cinesr.models.checkpoint import find_checkpoint
    from cinesr.training.distributed import is_rank_zero
    from cinesr.training.progress import Epoch
    from cinesr.training.recipe import read_recipe

    silence_pydicom()
    weights = None if start is None else find_checkpoint(start)
    plan = read_recipe(recipe, changes or (), weights)
    with Progress(transient=True, disable=not is_rank_zero()) as bar:
        task = bar.add_task("Training", total=None)

        def advance(done: int, steps: int) -> None:
            doing = "Comparing" if weights and done == steps else "Training"
            bar.update(task, description=doing, completed=done, total=steps)

        def report(epoch: Epoch) -> None:
            bar.print(
                f"Epoch {epoch.number} of {plan.epochs}: loss {epoch.loss:.4f}, "
                f"validation gain {epoch.validation_gain_db:+.3f} dB, {epoch.seconds:.0f} s"
            )

        model = trainer.train(plan, data, out, device, advance, report, weights)
    if is_rank_zero():
        typer.echo(f"The model is {model}.")
        if comparison := find_checkpoint(model).card.comparison:
            refusal = " The node will refuse it, unless allow_worse_model is set."
            typer.echo(f"It did {comparison}.{refusal * comparison.is_worse}")


@app.command()
def export(
    model: Annotated[str, typer.Argument(help="A shipped model's name, or a checkpoint.")],
    out: Annotated[Path, typer.Argument(help="The file to write.", dir_okay=False)],
    abutting_tiles: Annotated[
        bool, typer.Option(help="Make a Fourier network work in its paper's tiles, seams and all.")
    ] = False,
) -> None:
    """Copy a checkpoint in float16, at half the size."""
    from cinesr.models.checkpoint import find_checkpoint
    from cinesr.models.registry import export_checkpoint

    if out.exists():
        raise CinesrError(f"{out} exists already; choose another name.")
    export_checkpoint(find_checkpoint(model), out, abutting_tiles)
