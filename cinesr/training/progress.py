"""What a run leaves in its folder after each epoch, so that it can be watched and resumed."""

import json
from collections import defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from cinesr.errors import CinesrError
from cinesr.training.recipe import Recipe

STATE = "resume.safetensors"


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    validation_gain_db: float
    seconds: float


def save_state(
    out: Path, recipe: Recipe, history: list[Epoch], network: nn.Module, optimizers: list[Optimizer]
) -> None:
    tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
    for number, optimizer in enumerate(optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{number}/{parameter}/{name}": value for name, value in state.items()}
    notes = {"recipe": recipe.model_dump_json(), "history": json.dumps(list(map(asdict, history)))}
    partial = out / f"{STATE}.partial"
    save_file({name: value.contiguous() for name, value in tensors.items()}, partial, notes)
    partial.replace(out / STATE)


def restore_state(
    out: Path, recipe: Recipe, network: nn.Module, optimizers: list[Optimizer]
) -> list[Epoch]:
    """Takes up the run in `out`, if there is one, and returns its finished epochs."""
    if not (out / STATE).exists():
        return []
    with safe_open(out / STATE, "pt") as file:
        notes = file.metadata()
    if Recipe.model_validate_json(notes["recipe"]) != recipe:
        raise CinesrError(f"{out} holds a run of another recipe; choose another folder.")
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, value in load_file(out / STATE).items():
        group, _, name = key.rpartition("/")
        groups[group][name] = value
    network.load_state_dict(groups.pop("network"))
    states = [optimizer.state_dict() for optimizer in optimizers]
    for group, values in groups.items():
        number, parameter = map(int, group.split("/"))
        states[number]["state"][parameter] = values
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(state)
    return [Epoch(**epoch) for epoch in json.loads(notes["history"])]


def draw_curves(out: Path, history: list[Epoch]) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    loss, gain = figure.subplots(1, 2)
    numbers = [epoch.number for epoch in history]
    loss.plot(numbers, [epoch.loss for epoch in history], ".-")
    loss.set(xlabel="epoch", ylabel="training loss")
    gain.plot(numbers, [epoch.validation_gain_db for epoch in history], ".-")
    gain.set(xlabel="epoch", ylabel="validation gain (dB)")
    figure.savefig(out / "curves.png")


def draw_samples(out: Path, samples: Tensor) -> None:
    """(count, 3, rows, columns) as rows of inputs, outputs and targets."""
    scaled = samples / samples[:, 2:].amax((2, 3), keepdim=True)
    sheet = scaled.permute(1, 2, 0, 3).flatten(2).flatten(0, 1)
    Image.fromarray((255 * sheet.clamp(0, 1)).byte().cpu().numpy()).save(out / "samples.png")
