import numpy as np
import pytest
import torch

from cinesr.training.methods.masutani import truncated_pair


def waves(size, *cycles):
    across = (np.arange(size) + 0.5) / size
    row = 5 + sum(np.cos(2 * np.pi * each * across) for each in cycles)
    return torch.tensor(row, dtype=torch.float32).expand(3, size, size)


@pytest.mark.parametrize(
    ("area", "kept"), [(2, (5, 15, 40)), (4, (5, 15, 40)), (16, (5, 15)), (64, (5,))]
)
def test_a_pair_drops_the_zero_padding_and_then_truncates_k_space(area, kept):
    scan, target = truncated_pair(waves(256, 5, 15, 40, 90, 110), (192, 192), area**0.5)
    centre = (..., slice(32, 160), slice(32, 160))
    peak = waves(192, *kept)[centre].max()
    torch.testing.assert_close(scan, waves(192, *kept)[centre] / peak)
    torch.testing.assert_close(target, waves(192, 5, 15, 40, 90)[centre] / peak)


def test_a_small_matrix_is_padded_and_a_blank_image_stays_blank():
    pair = truncated_pair(torch.ones(1, 100, 200), (90, 200), 2)
    assert pair.shape == (2, 1, 128, 128)
    assert pair[0, 0, :, 0].round().tolist() == [0] * 19 + [1] * 90 + [0] * 19
    assert not truncated_pair(torch.zeros(1, 64, 64), (64, 64), 2).any()
