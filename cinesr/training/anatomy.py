"""The truth of a training example: a varied piece of a beating heart, with findings painted in."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.fourier import resample
from cinesr.training.corpus import TrainingLoop

SAMPLES = 64
"""Acquired samples along each side of an example."""
MARGIN = 4
"""Samples at each border over which the anatomy fades, so that it does not wrap. Cut them off."""
SIZE = 2 * SAMPLES


def draw_anatomy(
    source: TrainingLoop, to_source: np.ndarray, rng: np.random.Generator, even_share: float = 0.02
) -> Tensor:
    """Draws a piece of a beating heart, as (frames, SIZE, SIZE).

    `to_source` is (2, 2), and takes acquired samples to source pixels.
    """
    steps = np.linalg.norm(to_source, axis=0)
    canvas = tuple(max(SIZE, 8 * math.ceil(SAMPLES * each / 8)) for each in steps)
    anatomy = _cut(source, to_source, canvas, rng)
    if rng.random() < 0.5:  # other tissue contrasts, from flat to glaring fat
        anatomy.add_(1e-4).log_().mul_(rng.uniform(0.65, 1.2)).exp_()
    anatomy = resample(anatomy * (_fade(canvas[0])[:, None] * _fade(canvas[1])), (SIZE, SIZE))
    if rng.random() < even_share:  # an even region, in which nothing is to appear
        anatomy[:] = rng.uniform(0.2, 1.2) * _fade(SIZE)[:, None] * _fade(SIZE)
    anatomy *= (smooth_field((SIZE, SIZE), rng) * rng.uniform(0, 0.3)).exp()  # another coil
    if rng.random() < 0.35:
        _add_slight_motion(anatomy, rng)
    if rng.random() < 0.15:
        _paint_findings(anatomy, rng)
    return anatomy


def smooth_field(
    shape: tuple[int, ...], rng: np.random.Generator, count: int = 1, knots: int = 3
) -> Tensor:
    """Smooth random fields, (count, *shape), of about unit size at a few knots."""
    values = torch.from_numpy(rng.standard_normal((1, count, knots, knots), np.float32))
    return functional.interpolate(values, shape, mode="bicubic", align_corners=True)[0]


def _draw_beat(frames: Tensor, rng: np.random.Generator) -> Tensor:
    """A loop's frames in either direction: now and then fewer or more, or with a skipped beat."""
    order = (rng.integers(len(frames)) + rng.choice([-1, 1]) * np.arange(len(frames))) % len(frames)
    kind = rng.random()
    if kind < 0.15:
        order = order[: rng.integers(3, 11)]
    elif kind < 0.22:
        order = order[::2]
    if rng.random() < 0.1:
        order[rng.integers(len(order))] = rng.integers(len(frames))
    beat = frames[order[:32]].float()
    if kind > 0.8:  # a finer temporal resolution
        count = max(int(rng.integers(24, 33)), len(beat))
        spread = torch.fft.rfft(torch.eye(len(beat)), dim=0, norm="forward")
        beat = torch.tensordot(torch.fft.irfft(spread, count, dim=0, norm="forward"), beat, 1)
    return beat


def _cut(
    source: TrainingLoop, to_source: np.ndarray, canvas: tuple[int, ...], rng: np.random.Generator
) -> Tensor:
    """Cuts out a turned and stretched piece, mostly near the heart. A still is made to move."""
    half = np.array(source.pixels.shape[1:]) / 2
    centre = rng.normal(0, 0.17, 2).clip(-0.5, 0.5)
    linear = torch.tensor(to_source * (SAMPLES / 2) / half[:, None], dtype=torch.float32).flip(0)
    down, across = ((torch.arange(size) + 0.5) * (2 / size) - 1 for size in canvas)
    grid = down[:, None, None] * linear[:, 0] + across[:, None] * linear[:, 1]
    grid = (grid + torch.tensor(centre, dtype=torch.float32))[None]
    if source.is_still:
        motion = smooth_field(canvas, rng, 2, knots=7).permute(1, 2, 0) * rng.uniform(0, 0.004)
        grid = torch.cat([grid - motion, grid, grid + motion * rng.uniform(0.3, 1.5)])
        frames = source.pixels.float().expand(3, 1, -1, -1)
    else:
        frames = _draw_beat(source.pixels, rng)[None]
    cut = functional.grid_sample(frames, grid, "bicubic", "reflection", align_corners=False)
    cut = cut.flatten(0, 1).clamp_(min=0)
    if rng.random() < 0.08:  # a breath in one frame
        frame = rng.integers(len(cut))
        cut[frame] = cut[frame].roll(rng.integers(-8, 9, 2).tolist(), (0, 1))
    return cut


def _add_slight_motion(anatomy: Tensor, rng: np.random.Generator) -> None:
    """Moves everything to and fro by a fraction of a sample, as a barely beating wall does."""
    slopes = torch.stack(torch.gradient(anatomy.mean(0)))
    change = (slopes * smooth_field((SIZE, SIZE), rng, 2)).sum(0) * rng.uniform(0.1, 0.7)
    anatomy += _beat_angles(len(anatomy), rng).sin() * change


def _paint_findings(anatomy: Tensor, rng: np.random.Generator) -> None:
    """Plain spots and thin lines, which must stay where and when they are.

    Some stand still, some are in one frame alone, and some leap from frame to frame like a leaflet.
    """
    for _ in range(rng.integers(1, 7)):
        kind = rng.random()
        frames = anatomy if kind < 0.5 else anatomy[rng.integers(len(anatomy))][None]
        y, x = _offsets(len(frames), rng.uniform(1, 8) * (0.2 < kind < 0.5), rng)
        if rng.random() < 0.4:
            angle = rng.uniform(0, math.pi)
            along = (y * math.sin(angle) + x * math.cos(angle)).clamp(-6, 6)
            y, x = y - along * math.sin(angle), x - along * math.cos(angle)
        radius, softness = 0.3 * 8 ** rng.random(), rng.uniform(0.2, 0.6)
        shape = ((radius - y.hypot(x)) / softness).sigmoid()
        if rng.random() < 0.5:
            frames += shape * rng.uniform(0.03, 0.4)
        else:
            frames *= 1 - shape * rng.uniform(0.15, 0.9)


def with_faint_spots(anatomy: Tensor, noise: float, rng: np.random.Generator) -> Tensor:
    """Gaussian spots that barely stand out of the noise. Either they circle, or each is in one
    frame: in one image, a kind that came out too strong would hide one that faded."""
    anatomy, circling = anatomy.clone(), rng.random() < 0.6
    for _ in range(rng.integers(4, 10) if circling else 3 * len(anatomy)):
        frames = anatomy if circling else anatomy[rng.integers(len(anatomy))][None]
        width, orbit = rng.uniform(0.8, 2), rng.uniform(1, 5) * circling
        y, x = (
            each.div(width).square().div(-2).exp() for each in _offsets(len(frames), orbit, rng)
        )
        strength = rng.uniform(0.9, 2.4) if circling else rng.uniform(3, 8)
        frames.addcmul_(y, x, value=noise * strength * rng.choice([-1, 1]))
    return anatomy


def _offsets(count: int, orbit: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Samples down and across from a random point, which goes once round an ellipse in the beat."""
    position = (torch.arange(SIZE) + 0.5) / 2
    row, column = rng.uniform(MARGIN, SAMPLES - MARGIN, 2)
    down, across = (orbit * _beat_angles(count, rng).sin() for _ in range(2))
    return position[:, None] - row - down, position - column - across


def _beat_angles(count: int, rng: np.random.Generator) -> Tensor:
    """The (count, 1, 1) angles of a beat: once round the circle, from anywhere."""
    return (torch.arange(count) / count + rng.random())[:, None, None] * (2 * math.pi)


def _fade(size: int) -> Tensor:
    position = (torch.arange(size) + 0.5) * (SAMPLES / size)
    inside = (torch.minimum(position, SAMPLES - position) / MARGIN).clamp(max=1)
    return (inside * (math.pi / 2)).sin() ** 2
