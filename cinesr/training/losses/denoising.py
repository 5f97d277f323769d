"""The shipped network's loss: close to the truth, steady against noise, and fair to faint spots."""

import torch
from torch import Tensor
from torch.nn import functional

from cinesr.models.octave.context import FLANKS
from cinesr.models.octave.layers import smoothed
from cinesr.training.examples import Example, known_frequencies

PATCH = 28
MSE_FLOOR = 6e-6
"""A squared error, of bright tissue's intensity, below which a patch is as good as right."""
DETAIL_WEIGHT = 0.4
"""Of the error of the detail alone, which keeps noise and detail apart for `denoise` to mix."""
PAIR_WEIGHT = 0.35
NOISE_GAIN_WEIGHT = 2.5
"""Both steady the result against noise: the first in quiet tissue, the second at moving edges."""
SPOT_WEIGHT = 10.0
EDGE_WEIGHT = 150.0
MOTION_WEIGHT = 30.0
"""The least squared error would let faint spots fade, edges soften and motion slow."""
HIGH_LEARNING_RATE = 0.004
"""The gradients of noise gain and of spots are several times noisier than the others, and would
drown them. So those terms come in only as the learning rate falls from this to zero."""


def denoising_loss(
    noise: Tensor, detail: Tensor, batch: Example, pairs: int, learning_rate: float
) -> Tensor:
    """The loss of the network's two outputs.

    The batch begins with `pairs` plain scans, and then the same with more noise and faint spots.
    """
    error = in_band_error(batch.filtered - noise + detail, batch)
    plain, marked = slice(pairs), slice(pairs, 2 * pairs)
    spots, difference = (each[marked] - each[plain] for each in (batch.target, error))
    added_noise = batch.scan[marked] - batch.scan[plain] - spots
    noise_gain = (mean_square(difference) / (mean_square(added_noise) + 1e-8)).mean()
    ramp = max(1 - learning_rate / HIGH_LEARNING_RATE, 0) ** 4
    return (
        _log_mse(error * batch.pixel_weights)
        + DETAIL_WEIGHT * _log_mse(in_band_error(batch.noiseless + detail, batch))
        + PAIR_WEIGHT * _log_mse(difference * batch.pixel_weights[marked])
        + NOISE_GAIN_WEIGHT * (0.4 + 0.6 * ramp) * noise_gain
        + SPOT_WEIGHT * (0.1 + 0.9 * ramp) * _lost_contrast(spots, difference).square().mean()
        + EDGE_WEIGHT * _lost_slope(batch.target[plain], error[plain]).square()
        + MOTION_WEIGHT * _lost_motion(batch.context[plain, FLANKS], error[plain]).square()
    )


def in_band_error(images: Tensor, batch: Example) -> Tensor:
    """The images less their targets, which are blank beyond their own acquired band."""
    known = known_frequencies(batch.to_source_band, images.shape[-1])
    return torch.fft.irfft2(torch.fft.rfft2(images - batch.target) * known)  # type: ignore[no-any-return]


def mean_square(images: Tensor) -> Tensor:
    return images.square().mean((1, 2))


def _log_mse(error: Tensor) -> Tensor:
    """The mean of the patches' logarithms, so that faint tissue counts as much as fat does."""
    return (functional.avg_pool2d(error.square(), PATCH) + MSE_FLOOR).log().mean()


def _lost_contrast(spots: Tensor, error: Tensor) -> Tensor:
    """The share of each image's spots that the error takes away. Faint ones count too."""
    pattern = spots.sign() * spots.abs().sqrt()
    return -(error * pattern).sum((1, 2)) / ((spots * pattern).sum((1, 2)) + 0.01)


def _lost_slope(target: Tensor, error: Tensor) -> Tensor:
    """The share of their slope that the error takes from the targets' strongest edges."""
    edges = _gradient(smoothed(target, 3))
    edges = edges * edges.square().sum(0)
    true, changed = ((edges * _gradient(each)).sum((0, 2, 3)) for each in (target, error))
    return -(changed / (true + 1e-9)).mean()


def _lost_motion(changes: Tensor, error: Tensor) -> Tensor:
    """The share that the error takes from the coarse `changes` between frames and their flanks."""
    changes, error = smoothed(changes, 2), smoothed(functional.avg_pool2d(error, 2), 2)
    # The floor keeps a batch in which nothing moves from swamping the loss.
    return 2 * (error * changes.sum(1)).sum() / (changes.square().sum() + len(error))


def _gradient(images: Tensor) -> Tensor:
    return torch.stack(
        [images[:, 2:, 1:-1] - images[:, :-2, 1:-1], images[:, 1:-1, 2:] - images[:, 1:-1, :-2]]
    )
