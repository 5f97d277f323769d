"""What the trainer needs to know about one way of training a network."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from cinesr.models.base import Network
from cinesr.training.corpus import Corpus
from cinesr.training.recipe import Recipe


@dataclass(frozen=True)
class Validation:
    gain_db: float
    """The mean gain in PSNR over the network's input."""
    samples: Tensor
    """(count, 3, rows, columns): input, output and target."""


def mean_psnr_gain_db(mse_before: Tensor, mse_after: Tensor) -> float:
    """The mean gain in PSNR over images, from each one's mean squared error."""
    return float(10 * (mse_before / mse_after).log10().mean())


def compare(trios: Tensor) -> Validation:
    """Scores (count, 3, rows, columns): inputs, outputs and targets."""
    before, after = ((trios[:, :2] - trios[:, 2:]).square().mean((2, 3)) + 1e-12).T
    return Validation(mean_psnr_gain_db(before, after), trios[:8])


@dataclass
class Method(ABC):
    recipe: Recipe
    network: Network
    training: Corpus
    validation: Corpus
    device: torch.device

    @abstractmethod
    def optimizers(self) -> list[Optimizer]: ...

    def lr_factor(self, step: int) -> float:
        """The factor on every learning rate."""
        return 1.0

    @abstractmethod
    def loss(self, step: int) -> Tensor:
        """The loss on a batch that follows from the recipe's seed and `step` alone."""

    @abstractmethod
    def validate(self) -> Validation: ...
