"""Which weights the node will serve."""

from cinesr.errors import ModelError
from cinesr.models.checkpoint import Checkpoint, find_checkpoint
from cinesr.node.settings import Settings


def check_weights(settings: Settings) -> list[Checkpoint]:
    """Every model that the settings name. One that did worse than the shipped one is refused."""
    checkpoints = list(map(find_checkpoint, settings.all_models))
    for checkpoint in checkpoints:
        comparison = checkpoint.card.comparison
        if comparison and comparison.is_worse and not settings.allow_worse_model:
            raise ModelError(
                f"The model {checkpoint.path} did {comparison}. Name another, or set "
                "allow_worse_model = true to serve it all the same."
            )
    return checkpoints
