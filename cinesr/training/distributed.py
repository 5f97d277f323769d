"""The processes that `torchrun` starts, which share each batch. Without it there is one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

# Optimisers import this, and it keeps for good whatever process group exists by then. The group's
# threads would outlive the run, and now and then abort the process as Python exits.
import torch.distributed.nn
from torch import distributed, nn

from cinesr.errors import CinesrError
from cinesr.models.devices import choose_device
from cinesr.training.recipe import Recipe

T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    def share_of(self, recipe: Recipe) -> Recipe:
        """The recipe for this process' part of each batch."""
        if recipe.batch_size % self.size:
            raise CinesrError(
                f"{self.size} processes cannot share a batch of {recipe.batch_size} evenly; "
                "change the recipe's batch_size."
            )
        seed, batch_size = recipe.seed + (self.rank << 64), recipe.batch_size // self.size
        return recipe.model_copy(update={"seed": seed, "batch_size": batch_size})

    def average_gradients(self, network: nn.Module) -> None:
        if self.size > 1:
            gradients = [each.grad for each in network.parameters() if each.grad is not None]
            joined = torch.cat([gradient.flatten() for gradient in gradients]) / self.size
            distributed.all_reduce(joined)
            parts = joined.split([gradient.numel() for gradient in gradients])
            for gradient, part in zip(gradients, parts, strict=True):
                gradient.copy_(part.view(gradient.shape))

    def broadcast(self, value: T) -> T:
        """The first process' value, so that all decide alike."""
        values = [value]
        if self.size > 1:
            distributed.broadcast_object_list(values)
        return values[0]


def is_rank_zero() -> bool:
    """The one process that writes and prints."""
    return "LOCAL_RANK" not in os.environ or os.environ["RANK"] == "0"


@contextmanager
def join_process_group(device_name: str) -> Iterator[ProcessGroup]:
    device = choose_device(device_name)
    if "LOCAL_RANK" not in os.environ:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
