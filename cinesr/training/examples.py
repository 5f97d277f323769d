"""Training examples for the shipped model: a piece of a clean loop, and a faster, noisy scan of it.

An example covers a fixed number of acquired samples, so a coarser scan sees more anatomy.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.fourier import Shape, frequencies, to_images
from cinesr.models.octave.context import FilteredLoop
from cinesr.models.octave.sharpener import scan_kspace
from cinesr.training.anatomy import SAMPLES, SIZE, draw_anatomy, smooth_field, with_faint_spots
from cinesr.training.corpus import TrainingLoop

MATRIX = SAMPLES, SAMPLES
NOISY_SHARE = {"still": 0.12, "cine": 0.6}
"""The share of examples that are as noisy as real scans, or worse. The rest teach sharpening."""


@dataclass(frozen=True)
class Example:
    """Frames of a simulated loop. Images are on twice the acquired grid: (frames, SIZE, SIZE)."""

    filtered: Tensor
    context: Tensor
    """With `filtered`, the network's inputs."""
    scan: Tensor
    """As the scanner would show it."""
    noiseless: Tensor
    """The same scan without its noise."""
    target: Tensor
    """The anatomy, before the scan."""
    pixel_weights: Tensor
    """What an error at each pixel is multiplied by."""
    sampling_fraction: Tensor
    """(frames, 2): the acquired share of the output's k-space, along each axis."""
    to_source_band: Tensor
    """(frames, 2, 2): takes cycles a pixel to the source's k-space, where 1 is its band's edge."""

    def tensors(self) -> list[Tensor]:
        return list(vars(self).values())

    def map(self, change: Callable[[Tensor], Tensor]) -> "Example":
        return Example(*map(change, self.tensors()))

    def map_images(self, change: Callable[[Tensor], Tensor]) -> "Example":
        *images, sampling_fraction, to_source_band = self.tensors()
        return Example(*map(change, images), sampling_fraction, to_source_band)  # type: ignore[call-arg]

    def mirrored(self, axes: list[int], transposed: bool) -> "Example":
        """The same frames, flipped along `axes`, of -2 and -1, and then perhaps transposed."""
        seen = self.map_images(lambda each: each.flip(axes).mT if transposed else each.flip(axes))
        columns = [self.to_source_band[..., axis] * (1 - 2 * (axis in axes)) for axis in (-2, -1)]
        return replace(
            seen,
            sampling_fraction=self.sampling_fraction.flip([-1] if transposed else []),
            to_source_band=torch.stack(columns[::-1] if transposed else columns, -1),
        )


def concatenate(examples: Iterable[Example]) -> Example:
    return Example(*map(torch.cat, zip(*(each.tensors() for each in examples), strict=True)))


def draw_example(source: TrainingLoop, rng: np.random.Generator) -> list[Example]:
    """One example, all of which follows from `source` and the state of `rng`."""
    is_noisy = rng.random() < NOISY_SHARE["still" if source.is_still else "cine"]
    to_source = _draw_transform(source, _draw_factors(is_noisy, rng), rng)
    deviation = 10 ** (rng.uniform(-2.1, -1.2) if is_noisy else rng.uniform(-3, -2.25))
    anatomy = draw_anatomy(source, to_source, rng)
    if not source.is_still and rng.random() < 0.15:
        anatomy = with_faint_spots(anatomy, deviation, rng)
    scan = _draw_scanner(source, to_source, deviation, 0.85 if is_noisy else 0.25, rng)
    return [scan(anatomy, _draw_noise(len(anatomy), rng, 1)[0])]


def draw_pair(source: TrainingLoop, rng: np.random.Generator) -> list[Example]:
    """A scan such as sites make today, and the same with more noise and with faint spots.

    Their results should differ by the spots alone.
    """
    factors = rng.permutation([rng.uniform(0.95, 1.4), 2 ** rng.uniform(0, 0.8)])
    to_source = _draw_transform(source, factors, rng)
    deviation = 10 ** rng.uniform(-2.4, -1.8)
    anatomy = draw_anatomy(source, to_source, rng, even_share=0.2)
    marked = with_faint_spots(anatomy, deviation, rng)
    scan = _draw_scanner(source, to_source, deviation, 0.85, rng)
    noise, more = _draw_noise(len(anatomy), rng, 2)
    noisier = scan(marked, noise + rng.uniform(0.4, 1.1) * more)
    spots = (2 * (marked - anatomy).abs() / deviation).clamp(max=1)
    near = spots.maximum(spots.roll(1, 0)).maximum(spots.roll(-1, 0))  # where they might leak too
    return [scan(anatomy, noise), replace(noisier, pixel_weights=1 + 3 * near)]


def known_frequencies(to_source_band: Tensor, size: int) -> Tensor:
    """A (batch, size, size // 2 + 1) mask of the frequencies at which targets hold the truth."""
    device = to_source_band.device
    down, across = frequencies(size, device)[:, None], torch.arange(size // 2 + 1, device=device)
    from_down, from_across = to_source_band[..., None, None].unbind(2)
    return (from_down * down + from_across * across).abs().amax(1) <= size


def _draw_factors(is_noisy: bool, rng: np.random.Generator) -> np.ndarray:
    """How much coarser than the source the scan is, along each axis."""
    if rng.random() < (0.4 if is_noisy else 0.22):  # fewer phase lines: how sites scan faster
        phase = rng.uniform(0.7, 1.5) if is_noisy else rng.uniform(1, 2.1)
        return rng.permutation([rng.uniform(0.9, 1.4), 2**phase])
    if is_noisy and rng.random() < 0.85:
        octaves = rng.uniform(0, 1.1)
    else:
        octaves = rng.uniform(0.7, 2.2) if rng.random() < 0.96 else rng.uniform(2.2, 3)
    return np.asarray(2 ** (octaves + rng.uniform(-0.3, 0.3) * np.array([1, -1])))


def _draw_transform(
    source: TrainingLoop, factors: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws the (2, 2) matrix that takes the scan's acquired samples to the source's pixels."""
    pixels_a_sample = math.sqrt(source.pixels[0].numel() / math.prod(source.acquired))
    angle = rng.uniform(0, 2 * math.pi) if rng.random() < 0.6 else 0.0
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    mirror = rng.permutation(np.diag(rng.choice([-1, 1], 2)))
    return np.asarray(mirror @ turn * factors * pixels_a_sample)


def _draw_scanner(
    source: TrainingLoop,
    to_source: np.ndarray,
    deviation: float,
    filtered_share: float,
    rng: np.random.Generator,
) -> Callable[[Tensor, Tensor], Example]:
    """Makes an example of anatomy and of noise, which it scales by `deviation`."""
    step = np.linalg.norm(to_source, axis=0)
    acquisition, phasor = Acquisition(MATRIX), torch.ones(())
    if rng.random() < filtered_share:
        acquisition = _draw_filter(rng)
        phase = smooth_field((SIZE, SIZE), rng)[0] * rng.uniform(0, 0.4) * step.mean()
        phasor = torch.polar(torch.ones_like(phase), phase)
    stored = _draw_stored_matrix(step, rng)
    grey_level = deviation * (rng.uniform(0.1, 0.8) if rng.random() < 0.3 else 0.01)
    cyclic = not source.is_still and rng.random() < 0.85
    fraction = rng.uniform(0.85, 1.15) / step
    fraction /= max(1, 2 * fraction.max())  # the default output is twice as fine as the finer axis
    band = np.divide(source.acquired, source.pixels.shape[1:])
    to_source_band = np.linalg.inv(to_source / 2).T * 2 / band[:, None]

    def scan(anatomy: Tensor, noise: Tensor) -> Example:
        signal = anatomy * phasor
        frames = acquire(signal, acquisition, stored, noise=deviation * noise)
        frames = (frames / grey_level).round() * grey_level
        filtered, context = FilteredLoop(frames, MATRIX, cyclic).inputs(slice(None))
        shown, noiseless = (
            to_images((SIZE, SIZE), scan_kspace(each, MATRIX))
            for each in (frames, acquire(signal, acquisition, stored))
        )
        constants = (
            torch.tensor(each, dtype=torch.float32).expand(len(frames), *each.shape)
            for each in (fraction, to_source_band)
        )
        return Example(
            filtered,
            context,
            shown,
            noiseless,
            anatomy,
            torch.ones(()).expand_as(anatomy),
            *constants,
        )

    return scan


def _draw_stored_matrix(step: np.ndarray, rng: np.random.Generator) -> Shape:
    """The matrix that a scan is zero-filled to: about the source's, or hardly above its own."""
    zero_fill = step * rng.uniform(0.85, 1.1) if rng.random() < 0.85 else step / step.min()
    rows, columns = (2 * round(SAMPLES / 2 * each) for each in zero_fill.clip(1, 2))
    return rows, columns


def _draw_filter(rng: np.random.Generator) -> Acquisition:
    partial = rng.permutation([1.0, rng.choice([0.75, 0.875]) if rng.random() < 0.1 else 1.0])
    filtered, is_round = rng.random() < 0.9, rng.random() < 0.45
    return Acquisition(
        MATRIX,
        taper_from=rng.uniform(0.15 if is_round else 0.55, 0.85) if filtered else 1.0,
        edge_gain=rng.uniform(0.05, 0.5) if filtered else 1.0,
        round_filter=is_round,
        partial_fourier=(partial[0], partial[1]),
    )


def _draw_noise(count: int, rng: np.random.Generator, draws: int) -> Tensor:
    """Complex (draws, count, *MATRIX) noise of about unit size, uneven and shared by frames."""
    kind = rng.random()
    measurements = max(round(count * rng.uniform(0.55, 1)), 3) if kind < 0.4 else count
    times = torch.arange(count)[:, None] * (measurements / count) - torch.arange(measurements)
    if kind < 0.4:  # gating interpolates between fewer measurements than there are frames
        times += rng.random()
    distance = ((times + measurements / 2) % measurements - measurements / 2).abs()
    width = rng.uniform(0.45, 0.8) if kind < 0.85 else 0.1  # or they share nothing
    mixing = (distance / width).square().div(-2).exp()
    mixing /= mixing.square().sum(1).mean().sqrt()
    white = torch.from_numpy(rng.standard_normal((measurements, draws, *MATRIX, 2), np.float32))
    unevenness = (smooth_field(MATRIX, rng) * rng.uniform(0, 0.2)).exp()
    return torch.view_as_complex(torch.tensordot(mixing, white, 1)).transpose(0, 1) * unevenness
