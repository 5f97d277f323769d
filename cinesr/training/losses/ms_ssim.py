"""The hybrid loss of Fourier super-resolution: L1 and multi-scale structural similarity."""

import torch
from torch import Tensor
from torch.nn import functional

WEIGHTS = (0.0517, 0.3295, 0.3462, 0.2726)
"""The usual first four, renormalised: a fifth scale of 128 x 128 is smaller than the window."""
WINDOW, SIGMA = 11, 1.5
K1, K2 = 0.01, 0.03


def hybrid_loss(outputs: Tensor, targets: Tensor) -> Tensor:
    """The loss on (batch, frames, rows, columns) in [0, 1]: L1, and MS-SSIM frame by frame."""
    return functional.l1_loss(outputs, targets) + 1 - ms_ssim(outputs, targets).mean()


def ms_ssim(first: Tensor, second: Tensor) -> Tensor:
    """Two (batch, frames, rows, columns) in [0, 1] to (batch, frames)."""
    terms = []
    with torch.autocast(first.device.type, enabled=False):  # variances cancel in 16 bits
        for scale, weight in enumerate(WEIGHTS):
            if scale:
                first, second = functional.avg_pool2d(first, 2), functional.avg_pool2d(second, 2)
            down, across = (_window_rows(size, first.device) for size in first.shape[2:])
            moments = torch.stack([first, second, first * second, first**2 + second**2])
            mean, other_mean, product, squares = down @ (moments @ across.T)
            of_means, of_squared_means = mean * other_mean, mean**2 + other_mean**2
            term = (2 * (product - of_means) + K2**2) / (squares - of_squared_means + K2**2)
            if scale == len(WEIGHTS) - 1:  # luminance counts at the coarsest scale alone
                term = term * (2 * of_means + K1**2) / (of_squared_means + K1**2)
            terms.append(term.mean((2, 3)).clamp(min=1e-6) ** weight)
    return torch.stack(terms).prod(0)


def _window_rows(size: int, device: torch.device) -> Tensor:
    """A matrix whose rows hold the Gaussian window at each place where it fits whole."""
    places = torch.arange(size, device=device)
    offsets = places - places[WINDOW // 2 : -(WINDOW // 2), None]
    inside = offsets.abs() <= WINDOW // 2
    return torch.where(inside, -(offsets**2) / (2 * SIGMA**2), -torch.inf).softmax(1)
