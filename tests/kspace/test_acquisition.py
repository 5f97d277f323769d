import math

import pytest
import torch

from cinesr.kspace.acquisition import Acquisition, acquire


def stripes(cycles, size=64):
    wave = torch.cos((torch.arange(size) + 0.5) / size * 2 * math.pi * cycles)
    return (10 + wave).expand(size, size)


def test_what_is_inside_the_band_is_kept_in_place():
    stored = acquire(stripes(5), Acquisition((16, 16)), (40, 40))
    torch.testing.assert_close(stored, stripes(5, 40))


def test_each_axis_has_its_own_band():
    narrow = Acquisition((32, 16))
    torch.testing.assert_close(acquire(stripes(9), narrow, (64, 64)), torch.full((64, 64), 10.0))
    torch.testing.assert_close(acquire(stripes(9).T, narrow, (64, 64)), stripes(9).T)


@pytest.mark.parametrize(
    ("acquisition", "left"),
    [
        (Acquisition((32, 32), taper_from=0.5, edge_gain=0), 0.5),
        (Acquisition((32, 32), taper_from=0.5, edge_gain=0, round_filter=True), 0.5),
        (Acquisition((32, 32), taper_from=0.8, edge_gain=0), 1),
        (Acquisition((32, 32), partial_fourier=(1, 0.75)), 0.5),
    ],
)
def test_filters_and_partial_fourier_weaken_fine_detail(acquisition, left):
    stored = acquire(stripes(12), acquisition, (64, 64))
    assert stored.std() / stripes(12).std() == pytest.approx(left, abs=0.01)


def test_noise_is_rician():
    images = torch.stack([torch.zeros(128, 128), torch.full((128, 128), 100.0)])
    generator = torch.Generator().manual_seed(0)
    air, tissue = acquire(images, Acquisition((96, 64), noise=2), (128, 128), generator)
    assert air.mean() == pytest.approx(2 * math.sqrt(math.pi / 2), rel=0.03)
    assert tissue.std() == pytest.approx(2, rel=0.03)
