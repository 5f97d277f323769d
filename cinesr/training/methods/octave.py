"""How the shipped network is trained: to denoise and to sharpen together."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW, Muon, Optimizer

from cinesr.models.octave.layers import Convolution
from cinesr.models.octave.low_rank import estimate_noise
from cinesr.training.corpus import TrainingLoop
from cinesr.training.examples import Example, concatenate, draw_example
from cinesr.training.losses.denoising import denoising_loss, in_band_error, mean_square
from cinesr.training.methods.base import Method, Validation, mean_psnr_gain_db
from cinesr.training.pool import ExamplePool, pick_frames

CLEANING_THRESHOLD = 2.0
VALIDATION_LOOPS, VALIDATION_FRAMES = 64, 2


class OctaveMethod(Method):
    def optimizers(self) -> list[Optimizer]:
        hidden = [
            layer.weight
            for name, layer in self.network.named_modules()
            if isinstance(layer, Convolution) and not name.endswith("tail")
        ]
        others = [each for each in self.network.parameters() if each not in set(hidden)]
        rate = self.recipe.learning_rate
        return [
            Muon(hidden, rate, weight_decay=0.02, momentum=0.9),
            AdamW(others, rate / 6, betas=(0.9, 0.99), weight_decay=0),
        ]

    def lr_factor(self, step: int) -> float:
        return min((step + 1) / 50, 1, (1 - step / self.recipe.steps) / 0.8)

    def loss(self, step: int) -> Tensor:
        batch = self._pool.draw(step)
        noise, detail = self.network(batch.filtered, batch.context, batch.sampling_fraction)
        learning_rate = self.recipe.learning_rate * self.lr_factor(step)
        return denoising_loss(noise, detail, batch, self._pool.pairs, learning_rate)

    def validate(self) -> Validation:
        batch = self._validation_batch
        noise, detail = self.network(batch.filtered, batch.context, batch.sampling_fraction)
        sharp = batch.filtered - noise + detail
        before, after = (mean_square(in_band_error(each, batch)) for each in (batch.scan, sharp))
        samples = torch.stack([batch.scan, sharp, batch.target], 1)[::VALIDATION_FRAMES]
        return Validation(mean_psnr_gain_db(before, after), samples[:8])

    @cached_property
    def _pool(self) -> ExamplePool:
        corpus = self.training.mapped(_clean)
        return ExamplePool(corpus, self.recipe.seed, self.recipe.batch_size, self.device)

    @cached_property
    def _validation_batch(self) -> Example:
        rng, corpus = np.random.default_rng(0), self.validation.mapped(_clean)
        drawn = (draw_example(corpus.draw(rng), rng) for _ in range(VALIDATION_LOOPS))
        frames = concatenate(pick_frames(each, VALIDATION_FRAMES, rng)[0] for each in drawn)
        return frames.map(lambda each: each.to(self.device))


def _clean(loop: TrainingLoop) -> TrainingLoop:
    """The loop with most of its own noise taken out: a target with grain teaches grain."""
    frames = loop.pixels.float()
    with torch.autocast("cpu", enabled=False):
        noise = estimate_noise(frames, loop.acquired, CLEANING_THRESHOLD).noise
    return replace(loop, pixels=(frames - noise).half())
