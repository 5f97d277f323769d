"""Networks by name, and their way into and out of checkpoint files."""

import inspect
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, Field, create_model
from safetensors.torch import load_file, save

from cinesr.errors import ModelError
from cinesr.models.base import Network
from cinesr.models.checkpoint import METADATA_KEY, Checkpoint, ModelCard, Options
from cinesr.models.octave.network import DenoisingOctaveNet
from cinesr.models.octave.sharpener import OctaveNet
from cinesr.models.published.cascade import Cascade
from cinesr.models.published.masutani import SRNet, UNet
from cinesr.models.strength import DENOISING_ARCHITECTURE

ARCHITECTURES: dict[str, Callable[..., Network]] = {
    DENOISING_ARCHITECTURE: DenoisingOctaveNet,
    "octave": OctaveNet,
    "k-srnet": partial(SRNet, 1),
    "kt-srnet": partial(SRNet, 3),
    "k-unet": partial(UNet, 1),
    "kt-unet": partial(UNet, 3),
    "cascade": Cascade,
}


def options_of(architecture: str) -> type[BaseModel]:
    """Checks and completes the arguments of a network: flags, and numbers above zero."""
    fields: dict[str, Any] = {
        name: (each.annotation, Field(each.default, gt=None if each.annotation is bool else 0))
        for name, each in inspect.signature(ARCHITECTURES[architecture]).parameters.items()
    }
    return create_model(architecture, __config__=ConfigDict(extra="forbid"), **fields)


def build_network(architecture: str, options: Options) -> Network:
    if architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise ModelError(f"The architecture {architecture!r} is not one of {known}.")
    return ARCHITECTURES[architecture](**dict(options_of(architecture)(**options)))


def load_network(checkpoint: Checkpoint) -> Network:
    try:
        network = build_network(checkpoint.card.architecture, checkpoint.card.options)
        network.load_state_dict(load_file(checkpoint.path))
    except (ValueError, RuntimeError):
        raise ModelError(
            f"The weights in {checkpoint.path} do not fit the network that the file names."
        ) from None
    return network.eval().requires_grad_(False)


def save_network(network: Network, card: ModelCard, path: Path) -> None:
    """Replaces `path` in one step, so that a reader never finds half a file."""
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    unfinished = path.with_suffix(".partial")
    unfinished.write_bytes(save(weights, {METADATA_KEY: card.model_dump_json()}))
    unfinished.replace(path)


def export_checkpoint(checkpoint: Checkpoint, path: Path, abutting_tiles: bool = False) -> None:
    """Writes a copy in float16. Another tiling is another file, so its images' UIDs differ."""
    card = checkpoint.card
    if abutting_tiles:
        if "abutting_tiles" not in card.options:
            raise ModelError(f"The {card.architecture} network does not work in tiles.")
        card = card.model_copy(update={"options": card.options | {"abutting_tiles": True}})
    try:
        save_network(load_network(checkpoint).to(torch.float16), card, path)
    except OSError as error:
        raise ModelError(f"Cannot write {path}: {error.strerror}.") from None
