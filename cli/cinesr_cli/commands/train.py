"""`cinesr train`."""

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
    device: Annotated[str, typer.Option(help="auto, cpu or cuda:N.")] = "auto",
) -> None:
    """Train a model on a folder of cines. The same command takes up a stopped run."""
    from rich.progress import Progress

    try:
        from cinesr.training import trainer
    except ModuleNotFoundError as error:
        raise CinesrError(f"Training needs {error.name}: install the `train` extra.") from None
    from cinesr.dicom.instance import silence_pydicom
    from cinesr.training.progress import Epoch
    from cinesr.training.recipe import read_recipe

    silence_pydicom()
    plan = read_recipe(recipe)
    with Progress(transient=True) as bar:
        task = bar.add_task("Training", total=plan.steps)

        def report(epoch: Epoch) -> None:
            bar.print(
                f"Epoch {epoch.number} of {plan.epochs}: loss {epoch.loss:.4f}, "
                f"validation gain {epoch.validation_gain_db:+.3f} dB, {epoch.seconds:.0f} s"
            )

        model = trainer.train(
            plan, data, out, device, lambda step: bar.update(task, completed=step), report
        )
    typer.echo(f"The model is {model}.")
