"""Training pairs for the shipped model: a varied piece of anatomy, and a faster scan of it.

An example covers a fixed number of acquired samples, so a coarser scan sees more anatomy.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.fourier import frequencies, resample
from cinesr.training.corpus import Source

SAMPLES = 48
"""Acquired samples along each side of an example."""
MARGIN = 4
"""Samples at each border over which the anatomy fades, so that it does not wrap. Cut them off."""
SIZE = 2 * SAMPLES


@dataclass(frozen=True)
class Example:
    frames: Tensor
    """(3, SIZE, SIZE): a frame between its neighbours, zero-filled to twice the acquired grid."""
    target: Tensor
    """(SIZE, SIZE): the middle frame as it was before the simulated scan."""
    share: tuple[float, float]
    """The acquired share of the output's k-space, along each axis."""
    to_source_band: Tensor
    """(2, 2): takes cycles a pixel to the source's k-space, where 1 is the edge of its band."""


def draw_example(source: Source, rng: np.random.Generator) -> Example:
    """Everything about the example follows from `source` and the state of `rng`."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    band = np.divide(source.acquired, source.pixels.shape[1:])
    step = _draw_factors(rng) / math.sqrt(band.prod())  # source pixels an acquired sample
    angle = rng.uniform(0, 2 * math.pi) if rng.random() < 0.7 else 0.0
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    to_source = turn * step

    rows, columns = (max(SIZE, 8 * math.ceil(SAMPLES * each / 8)) for each in step)
    canvas = rows, columns
    anatomy = _cut(_draw_frames(source, rng), to_source, canvas, rng, source.is_still)
    acquisition = _draw_acquisition(rng)
    if rng.random() < 0.04:
        # An even region is to be left as it is. Were its grain taken out, faint findings would go.
        grain = resample(torch.randn(3, SAMPLES, SAMPLES, generator=generator), canvas)
        anatomy = rng.uniform(0.3, 1.2) * (1 + grain * 10 ** rng.uniform(-2.6, -1.5))
        acquisition = Acquisition(acquisition.matrix)
    anatomy = _shade(anatomy, rng)
    if rng.random() < 0.3:
        _paint_findings(anatomy, rng)
    anatomy *= _fade(rows)[:, None] * _fade(columns)

    signal = anatomy
    if acquisition.noise or rng.random() < 0.1:
        phase = _smooth_field(canvas, rng)[0] * rng.uniform(0, 0.4) * step.mean()
        signal = anatomy * torch.polar(torch.ones_like(phase), phase)
    frames = acquire(signal, acquisition, (SIZE, SIZE), generator)
    if source.is_still:  # its neighbours are copies, which lack noise of their own
        noise = torch.randn(2, SAMPLES, SAMPLES, generator=generator)
        frames[::2] += resample(noise, (SIZE, SIZE)) * (rng.uniform(0, 0.02) / step.mean())
    if rng.random() < 0.2:
        levels = rng.uniform(100, 1000)
        frames = (frames * levels).round() / levels

    share = rng.uniform(0.85, 1.15) / step
    share /= max(1, 2 * share.max())  # the default output is twice as fine as the finer axis
    to_source_band = (np.linalg.inv(to_source / 2).T) * 2 / band[:, None]
    return Example(
        frames,
        resample(anatomy[1], (SIZE, SIZE)),
        (share[0], share[1]),
        torch.tensor(to_source_band, dtype=torch.float32),
    )


def known_frequencies(to_source_band: Tensor, size: int) -> Tensor:
    """(batch, 2, 2) to a (batch, size, size // 2 + 1) mask of where the targets hold the truth."""
    cycles = torch.cartesian_prod(frequencies(size), torch.arange(size // 2 + 1)) / size
    reach = (to_source_band[..., None] * cycles.T.to(to_source_band.device)).sum(2).abs().amax(1)
    return (reach <= 1).reshape(len(reach), size, -1)


def _draw_factors(rng: np.random.Generator) -> np.ndarray:
    """How much coarser than the source the scan is, along each axis."""
    if rng.random() < 0.25:  # fewer phase-encoding lines alone: the usual way to scan faster
        return rng.permutation([rng.uniform(0.9, 1.5), 2 ** rng.uniform(1, 2.3)])
    factor = 2 ** (rng.uniform(0.6, 2.2) if rng.random() < 0.93 else rng.uniform(2.2, 3))
    return np.asarray(factor * 2 ** (rng.uniform(-0.3, 0.3) * np.array([1, -1])))


def _draw_frames(source: Source, rng: np.random.Generator) -> Tensor:
    """Three frames in a row, now and then with a faster heart or with a jump."""
    count = len(source.pixels)
    offsets = np.array([-1, 0, 1]) * (2 if rng.random() < 0.1 else 1)
    for side in (0, 2):
        if rng.random() < 0.05:
            offsets[side] = rng.integers(count)
    if rng.random() < 0.04:  # the end of a loop that does not wrap
        offsets[0] = offsets[2]
    return source.pixels[(rng.integers(count) + offsets) % count].float()


def _cut(
    frames: Tensor,
    to_source: np.ndarray,
    canvas: tuple[int, ...],
    rng: np.random.Generator,
    add_motion: bool,
) -> Tensor:
    """Cuts a turned and stretched piece out of (3, rows, columns), mostly near the heart."""
    half = np.array(frames.shape[1:]) / 2
    centre = rng.normal(0, 0.17, 2).clip(-0.5, 0.5)
    linear = torch.tensor(to_source * (SAMPLES / 2) / half[:, None], dtype=torch.float32).flip(0)
    down, across = ((torch.arange(size) + 0.5) * (2 / size) - 1 for size in canvas)
    grid = down[:, None, None] * linear[:, 0] + across[:, None] * linear[:, 1]
    grid = (grid + torch.tensor(centre, dtype=torch.float32))[None]
    if add_motion:
        motion = _smooth_field(canvas, rng, 2, knots=7).permute(1, 2, 0) * rng.uniform(0, 0.004)
        grid = torch.cat([grid - motion, grid, grid + motion * rng.uniform(0.3, 1.5)])
    elif rng.random() < 0.04:  # a breath between two frames
        grid = grid.repeat(3, 1, 1, 1)
        grid[rng.choice([0, 2])] += torch.tensor(rng.normal(0, 0.04, 2), dtype=torch.float32)
    frames = frames.unflatten(0, (len(grid), -1))
    cut = functional.grid_sample(frames, grid, "bicubic", "reflection", align_corners=False)
    return cut.flatten(0, 1).clamp_(min=0)


def _shade(anatomy: Tensor, rng: np.random.Generator) -> Tensor:
    """Other tissue contrasts, from flat to glaring fat, under another coil."""
    if rng.random() < 0.6:
        anatomy = (anatomy + 1e-4) ** rng.uniform(0.6, 1.25)
    return anatomy * (_smooth_field(anatomy.shape[1:], rng) * rng.uniform(0, 0.3)).exp()


def _paint_findings(anatomy: Tensor, rng: np.random.Generator) -> None:
    """Spots and thin lines, most in one frame alone, which must stay where and when they are."""
    down, across = ((torch.arange(n) + 0.5) * (SAMPLES / n) for n in anatomy.shape[1:])
    for _ in range(rng.integers(1, 5)):
        row, column = rng.uniform(MARGIN, SAMPLES - MARGIN, 2)
        y, x = down[:, None] - row, across - column
        if rng.random() < 0.25:
            angle = rng.uniform(0, math.pi)
            along = (y * math.sin(angle) + x * math.cos(angle)).clamp(-6, 6)
            y, x = y - along * math.sin(angle), x - along * math.cos(angle)
        radius, softness = rng.uniform(0.4, 2.5), rng.uniform(0.12, 0.6)
        shape = ((radius - y.hypot(x)) / softness).sigmoid()
        frames = anatomy if rng.random() < 0.2 else anatomy[rng.integers(3)]
        if rng.random() < 0.5:
            frames += shape * rng.uniform(0.03, 0.4)
        else:
            frames *= 1 - shape * rng.uniform(0.15, 0.9)


def _draw_acquisition(rng: np.random.Generator) -> Acquisition:
    matrix = (SAMPLES, SAMPLES)
    kind = rng.random()
    if kind < 0.5:
        return Acquisition(matrix)
    partial = rng.permutation([1.0, rng.choice([0.75, 0.875]) if rng.random() < 0.12 else 1.0])
    filtered, is_round = rng.random() < 0.85, rng.random() < 0.45
    return Acquisition(
        matrix,
        noise=10 ** (rng.uniform(-3.2, -2.2) if kind < 0.82 else rng.uniform(-2.2, -1.2)),
        taper_from=rng.uniform(0.3 if is_round else 0.55, 0.85) if filtered else 1.0,
        edge_gain=rng.uniform(0.05, 0.5) if filtered else 1.0,
        round_filter=is_round,
        partial_fourier=(partial[0], partial[1]),
    )


def _smooth_field(
    shape: tuple[int, ...], rng: np.random.Generator, count: int = 1, knots: int = 3
) -> Tensor:
    values = torch.from_numpy(rng.standard_normal((1, count, knots, knots), np.float32))
    return functional.interpolate(values, shape, mode="bicubic", align_corners=True)[0]


def _fade(size: int) -> Tensor:
    position = (torch.arange(size) + 0.5) * (SAMPLES / size)
    inside = (torch.minimum(position, SAMPLES - position) / MARGIN).clamp(max=1)
    return (inside * (math.pi / 2)).sin() ** 2
