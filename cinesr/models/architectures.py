"""Networks by name, and their way into and out of checkpoint files."""

from collections.abc import Callable, Mapping
from pathlib import Path

from safetensors.torch import load_file, save

from cinesr.errors import ModelError
from cinesr.models.checkpoint import METADATA_KEY, Card, Checkpoint
from cinesr.models.network import Network
from cinesr.models.octave import OctaveNet

ARCHITECTURES: dict[str, Callable[..., Network]] = {"octave": OctaveNet}


def build_network(architecture: str, options: Mapping[str, float]) -> Network:
    if architecture not in ARCHITECTURES:
        known = ", ".join(ARCHITECTURES)
        raise ModelError(f"The architecture {architecture!r} is not one of {known}.")
    return ARCHITECTURES[architecture](**options)


def load_network(checkpoint: Checkpoint) -> Network:
    try:
        network = build_network(checkpoint.card.architecture, checkpoint.card.options)
        network.load_state_dict(load_file(checkpoint.path))
    except (TypeError, RuntimeError):
        raise ModelError(
            f"The weights in {checkpoint.path} do not fit the network that the file names."
        ) from None
    return network.eval().requires_grad_(False)


def save_network(network: Network, card: Card, path: Path) -> None:
    """Replaces `path` in one step, so that a reader never finds half a file."""
    weights = {name: value.contiguous() for name, value in network.state_dict().items()}
    partial = path.with_suffix(".partial")
    partial.write_bytes(save(weights, {METADATA_KEY: card.model_dump_json()}))
    partial.replace(path)
