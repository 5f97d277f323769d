"""How the shipped network is trained."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import AdamW, Muon, Optimizer

from cinesr.models.layers import Convolution
from cinesr.training.examples import MARGIN, SIZE, Example, draw_example, known_frequencies
from cinesr.training.method import Method, Validation

STILL_SHARE = 0.45
"""Stills show many more patients than the cines do, but no real motion."""
USES = 8
"""Simulating a scan costs more than learning from it, so each is used this often, turned anew."""
POOL = 2048
CROP = SIZE - 4 * MARGIN
PATCH = 16
ERROR_FLOOR = 2e-5
"""A squared error, of bright tissue's intensity, below which a patch is as good as right."""
VALIDATION_EXAMPLES = 256


@dataclass
class OctaveMethod(Method):
    pool: dict[int, Example] = field(default_factory=dict)

    def optimizers(self) -> list[Optimizer]:
        hidden = [
            layer.weight
            for layer in self.network.modules()
            if isinstance(layer, Convolution) and layer is not self.network.tail
        ]
        others = [each for each in self.network.parameters() if each not in set(hidden)]
        rate = self.recipe.learning_rate
        return [
            Muon(hidden, rate, weight_decay=0.02, momentum=0.9),
            AdamW(others, rate / 6, betas=(0.9, 0.99), weight_decay=0),
        ]

    def pace(self, step: int) -> float:
        return min((step + 1) / 30, 1, (1 - step / self.recipe.steps) / 0.8)

    def loss(self, step: int) -> Tensor:
        """The mean of each patch's error in decibels, so that faint tissue counts as fat does."""
        rng = np.random.default_rng([self.recipe.seed, 0, step])
        size = self.recipe.batch_size
        newest = size * (step + USES) // USES
        for number in [number for number in self.pool if number < newest - POOL]:
            del self.pool[number]
        numbers = rng.integers(max(newest - POOL, 0), newest, size)
        _, _, error = self._attempt(_turned(self._example(int(n)), rng) for n in numbers)
        return (functional.avg_pool2d(error[:, 1:].square(), PATCH) + ERROR_FLOOR).log().mean()

    def validate(self) -> Validation:
        frames, target, error = self._attempt(self._validation_examples)
        before, after = error.square().mean((2, 3)).T
        samples = torch.stack([frames[:, 1], target + error[:, 1], target], 1)
        return Validation(float(10 * (before / after).log10().mean()), samples[:8])

    def _attempt(self, examples: Iterable[Example]) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs, the targets, and (batch, 2, rows, columns) errors of input and output.

        A target is blank beyond its own acquired band, so no error is counted there.
        """
        fields = [(e.frames, e.target, torch.tensor(e.share), e.to_source_band) for e in examples]
        frames, target, share, to_source_band = (
            torch.stack(column).to(self.device, torch.float32)
            for column in zip(*fields, strict=True)
        )
        blur = frames[:, 1] - target
        error = torch.stack([blur, blur + self.network(frames, share)], 1)
        known = known_frequencies(to_source_band, CROP)[:, None]
        return frames, target, torch.fft.irfft2(torch.fft.rfft2(error) * known)

    def _example(self, number: int) -> Example:
        if number not in self.pool:
            rng = np.random.default_rng([self.recipe.seed, 1, number])
            self.pool[number] = draw_example(self.training.draw(rng, STILL_SHARE), rng)
        return self.pool[number]

    @cached_property
    def _validation_examples(self) -> list[Example]:
        rng = np.random.default_rng(0)
        drawn = (draw_example(self.validation.draw(rng), rng) for _ in range(VALIDATION_EXAMPLES))
        return [_turned(example, rng) for example in drawn]


def _turned(example: Example, rng: np.random.Generator) -> Example:
    """The example without its margin, mirrored at random in space and time."""
    top, left = 2 * MARGIN + rng.integers(-1, 2, 2)
    window = (..., slice(top, top + CROP), slice(left, left + CROP))
    frames, target = example.frames[window], example.target[window]
    share, to_source_band = example.share, example.to_source_band.clone()
    for axis in (-2, -1):
        if rng.random() < 0.5:
            frames, target = frames.flip(axis), target.flip(axis)
            to_source_band[:, axis] *= -1
    if rng.random() < 0.5:
        frames, target = frames.mT, target.mT
        share, to_source_band = (share[1], share[0]), to_source_band.flip(1)
    return Example(frames.flip(0) if rng.random() < 0.5 else frames, target, share, to_source_band)
