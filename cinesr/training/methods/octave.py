"""How the shipped network is trained: the denoiser and the sharpener together."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import AdamW, Muon, Optimizer

from cinesr.models.octave.layers import Convolution
from cinesr.models.octave.low_rank import estimate_noise
from cinesr.training.anatomy import MARGIN, SAMPLES
from cinesr.training.corpus import Corpus, Source
from cinesr.training.examples import Example, draw_example, draw_twins, known_frequencies
from cinesr.training.methods.base import Method, Validation, mean_psnr_gain_db

STILL_SHARE = 0.25
"""Stills show many more patients than the cines do, but no real motion."""
TWIN_SHARE = 0.2
TWIN_WEIGHT = 0.2
"""Of the loss on the difference between twins, which steadies the result against noise."""
CONTRAST_WEIGHT = 1.0
"""Of the loss on faint spots' contrast. The least squared error would let them fade."""
CROP = SAMPLES - 2 * MARGIN
PATCH = 20
ERROR_FLOOR = 6e-6
"""A squared error, of bright tissue's intensity, below which a patch is as good as right."""
NOISE_WEIGHT = 0.2
"""Of the loss on the noise alone, which keeps noise and detail apart for `denoise` to mix."""
CLEANING_THRESHOLD = 2.0
VALIDATION_LOOPS, VALIDATION_FRAMES = 64, 4


@dataclass
class ExamplePool:
    """The latest examples. A scan costs more to simulate than to learn from, so each is reused."""

    simulate: Callable[[Source, np.random.Generator], list[Example]]
    draw_source: Callable[[np.random.Generator], Source]
    seed: tuple[int, int]
    uses: int
    size: int
    examples: dict[int, list[Example]] = field(default_factory=dict)

    def draw(self, count: int, step: int, rng: np.random.Generator) -> list[Example]:
        """Draws `count` frames, or pairs of twins, from the seed, `step` and `rng` alone."""
        newest = count * step // self.uses + self.size // 8
        for number in [number for number in self.examples if number < newest - self.size]:
            del self.examples[number]
        numbers = rng.integers(max(newest - self.size, 0), newest, count)
        return [frame for n in numbers for frame in _augment(self._example(int(n)), rng)]

    def _example(self, number: int) -> list[Example]:
        if number not in self.examples:
            rng = np.random.default_rng([*self.seed, number])
            with torch.autocast("cpu", enabled=False):
                self.examples[number] = self.simulate(self.draw_source(rng), rng)
        return self.examples[number]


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
        return min((step + 1) / 30, 1, (1 - step / self.recipe.steps) / 0.8)

    def loss(self, step: int) -> Tensor:
        """The mean of each patch's error in decibels, so that faint tissue counts as fat does."""
        rng = np.random.default_rng([self.recipe.seed, 0, step])
        size = self.recipe.batch_size
        stills = round(STILL_SHARE * size) if self.training.stills else 0
        twins = max(round(TWIN_SHARE * size / 2), 1)
        batch = self._collate(
            self._twins.draw(twins, step, rng)
            + self._stills.draw(stills, step, rng)
            + self._cines.draw(max(size - stills - 2 * twins, 0), step, rng)
        )
        denoised, sharp = self._forward(batch)
        error = _error(sharp, batch)
        plain, marked = slice(0, 2 * twins, 2), slice(1, 2 * twins, 2)
        difference = error[marked] - error[plain]
        return (
            _log_error(error * batch.emphasis)
            + NOISE_WEIGHT * _log_error(denoised - batch.noiseless)
            + TWIN_WEIGHT * _log_error(difference * batch.emphasis[marked])
            + CONTRAST_WEIGHT
            * _lost_contrast(batch.target[marked] - batch.target[plain], difference)
        )

    def validate(self) -> Validation:
        batch = self._validation_batch
        _, sharp = self._forward(batch)
        before, after = (_error(each, batch).square().mean((1, 2)) for each in (batch.scan, sharp))
        samples = torch.stack([batch.scan, sharp, batch.target], 1)[::VALIDATION_FRAMES]
        return Validation(mean_psnr_gain_db(before, after), samples[:8])

    def _forward(self, batch: Example) -> tuple[Tensor, Tensor]:
        """The frames without their noise, and those sharpened too."""
        noise, detail = self.network(batch.filtered, batch.context, batch.sampling_fraction)
        denoised = batch.filtered - noise
        return denoised, denoised + detail

    def _collate(self, frames: Iterable[Example]) -> Example:
        columns = zip(*(vars(frame).values() for frame in frames), strict=True)
        return Example(*(torch.stack(column).to(self.device) for column in columns))

    @cached_property
    def _stills(self) -> ExamplePool:
        draw_still = partial(self.training.draw, still_share=1)
        return ExamplePool(draw_example, draw_still, (self.recipe.seed, 1), 8, 1024)

    @cached_property
    def _cines(self) -> ExamplePool:
        return ExamplePool(
            draw_example, _clean_loops(self.training), (self.recipe.seed, 2), 32, 192
        )

    @cached_property
    def _twins(self) -> ExamplePool:
        return ExamplePool(draw_twins, self._cines.draw_source, (self.recipe.seed, 3), 32, 64)

    @cached_property
    def _validation_batch(self) -> Example:
        rng, draw_source = np.random.default_rng(0), _clean_loops(self.validation)
        drawn = (draw_example(draw_source(rng), rng) for _ in range(VALIDATION_LOOPS))
        return self._collate(
            _augment(each, rng)[0] for each in drawn for _ in range(VALIDATION_FRAMES)
        )


def _clean_loops(corpus: Corpus) -> Callable[[np.random.Generator], Source]:
    """Draws loops with most of their own noise taken out: a target with grain teaches grain."""
    return corpus.mapped(_clean).draw


def _clean(loop: Source) -> Source:
    frames = loop.pixels.float()
    with torch.autocast("cpu", enabled=False):
        noise = estimate_noise(frames, loop.acquired, CLEANING_THRESHOLD).noise
    return replace(loop, pixels=(frames - noise).half())


def _lost_contrast(spots: Tensor, error: Tensor) -> Tensor:
    """The squared share of the spots that the error takes away. Faint ones count nearly as much."""
    pattern = spots.sign() * spots.abs().sqrt()
    return ((error * pattern).sum() / ((spots * pattern).sum() + 1e-6)).square()


def _log_error(error: Tensor) -> Tensor:
    return (functional.avg_pool2d(error.square(), PATCH) + ERROR_FLOOR).log().mean()


def _error(images: Tensor, batch: Example) -> Tensor:
    """A target is blank beyond its own acquired band, so no error is counted there."""
    known = known_frequencies(batch.to_source_band, 2 * CROP)
    return torch.fft.irfft2(torch.fft.rfft2(images - batch.target) * known)  # type: ignore[no-any-return]


def _augment(examples: list[Example], rng: np.random.Generator) -> list[Example]:
    """The same frame of each example, mirrored at random in the same way."""
    frame, transposed = int(rng.integers(len(examples[0].target))), rng.random() < 0.5
    mirrored = [axis for axis in (-2, -1) if rng.random() < 0.5]
    return [_view(example, frame, mirrored, transposed) for example in examples]


def _view(example: Example, frame: int, mirrored: list[int], transposed: bool) -> Example:
    """One frame of the example, without its margin."""
    *images, fraction, to_source_band = (each[frame] for each in vars(example).values())
    margins = [MARGIN * image.shape[-1] // SAMPLES for image in images]
    images = [
        image[..., margin:-margin, margin:-margin].flip(mirrored)
        for image, margin in zip(images, margins, strict=True)
    ]
    to_source_band = to_source_band * torch.tensor(
        [1 - 2 * (axis in mirrored) for axis in (-2, -1)]
    )
    if transposed:
        images = [image.mT for image in images]
        fraction, to_source_band = fraction.flip(0), to_source_band.flip(1)
    columns = [*images, fraction, to_source_band]
    return Example(*columns)
