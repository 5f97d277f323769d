"""How the self-supervised cascade is trained."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Adam, Optimizer

from cinesr.kspace.radial import undersample
from cinesr.models.published.cascade import CONTEXT, PATCH, POOLINGS, Cascade, SpatialTransformer
from cinesr.training.corpus import TrainingLoop
from cinesr.training.losses.perceptual import PerceptualLoss
from cinesr.training.methods.base import Method, Validation, compare
from cinesr.training.recipe import CascadeRecipe

PIECES = 4
"""Cut from each simulated scan, which costs as much as learning from a small piece."""
VALIDATION_SIDE = 128


@dataclass
class CascadeMethod(Method):
    recipe: CascadeRecipe
    network: Cascade

    def __post_init__(self) -> None:
        self.perceptual = PerceptualLoss(self.recipe.vgg, self.recipe.vgg_layers).to(self.device)

    def optimizers(self) -> list[Optimizer]:
        # The second phase changes the gradients' size at once, which Adam must soon catch up with.
        return [Adam(self.network.parameters(), self.recipe.learning_rate, (0.9, 0.99), fused=True)]

    def lr_factor(self, step: int) -> float:
        return self.recipe.lr_factor(step)

    def loss(self, step: int) -> Tensor:
        rng = np.random.default_rng([self.recipe.seed, step])
        pieces: list[Tensor] = []
        for number in range(self.recipe.batch_size):
            if number % PIECES == 0:
                scan = self._scan(self.training.draw(rng, self.recipe.still_share), rng)
            pieces.append(_crop(scan, self.recipe.crop, rng.normal(0.5, 0.2, 2).clip(0, 1)))
        alpha, beta = self.recipe.weights(step)
        transformers, synthesis = self.losses(torch.stack(pieces).to(self.device), rng)
        return alpha * transformers + beta * synthesis

    def losses(self, examples: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The sum of the transformers' losses, and the synthesis loss.

        `examples` is (batch, 4, side, side): three gridded frames, and the truth of the middle one.
        """
        *frames, truth = examples.split(1, 1)
        terms, warps = [], []
        for transformer, frame in zip(self.network.transformers, frames, strict=True):
            assert isinstance(transformer, SpatialTransformer)
            top, left = map(int, rng.integers(CONTEXT, truth.shape[-1] - PATCH - CONTEXT + 1, 2))
            patch = (..., slice(top, top + PATCH), slice(left, left + PATCH))
            pasted = transformer.inpaint(frame, top, left)
            terms.append(self.perceptual(pasted[patch][None], frame[patch]))
            warps.append(transformer(pasted, frames[1]))
        for pooling, *steps in zip(POOLINGS, *warps, strict=True):
            terms.append(self.perceptual(torch.cat(steps), functional.avg_pool2d(truth, pooling)))
        output = self.network.synthesis(torch.cat([each[-1][-1] for each in warps], 1))
        return torch.stack(terms).sum(), self.perceptual(output[None], truth)

    def validate(self) -> Validation:
        examples = self._validation_examples.to(self.device)
        outputs = torch.cat([self.network(each[:, :3]) for each in examples.split(4)])
        return compare(torch.stack([examples[:, 1], outputs, examples[:, 3]], 1))

    def _scan(self, source: TrainingLoop, rng: np.random.Generator) -> Tensor:
        """Simulates a radial scan.

        (4, rows, columns), in units of the brightest gridded pixel, as inference has them.
        """
        frames, _ = source.draw_frames(3, rng)
        gridded = undersample(frames, self.network.spokes, int(rng.integers(10_000)))
        return torch.cat([gridded, frames[1:2]]) / gridded.max().clamp(min=1e-6)

    @cached_property
    def _validation_examples(self) -> Tensor:
        rng = np.random.default_rng(0)
        count = self.recipe.validation_frames
        scans = (self._scan(self.validation.draw(rng), rng) for _ in range(count))
        return torch.stack([_crop(scan, VALIDATION_SIDE, np.full(2, 0.5)) for scan in scans])


def _crop(images: Tensor, side: int, place: np.ndarray) -> Tensor:
    """A square, from the top left at `place` (0, 0) to the bottom right at (1, 1)."""
    spare = np.subtract(images.shape[1:], side)
    (top, left), (rows, columns) = (spare * place).round().astype(int).tolist(), spare.tolist()
    return functional.pad(images, (-left, left - columns, -top, top - rows))
