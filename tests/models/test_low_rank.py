"""The low-rank filter, on loops whose noise is known."""

import pytest
import torch

from cinesr.models.octave.low_rank import estimate_noise

SHAPE = 72, 60


def beating(count):
    """A disc that swells and shrinks, on tissue."""
    down, across = (torch.arange(size) - size / 2 for size in SHAPE)
    radius = 10 + 3 * torch.linspace(0, 2 * torch.pi, count).sin()[:, None, None]
    return 0.4 + 0.5 * (radius - down[:, None].hypot(across)).sigmoid()


def grain(count, sharing=0.0):
    white = torch.randn(count, *SHAPE, generator=torch.Generator().manual_seed(0))
    shared = white + sharing * (white.roll(1, 0) + white.roll(-1, 0))
    return 0.02 * shared / shared.std()


@pytest.mark.parametrize(("sharing", "correlation"), [(0, 0), (0.3, 0.51)])
def test_it_measures_the_noise_and_what_frames_share_of_it(sharing, correlation):
    maps = estimate_noise(beating(24) + grain(24, sharing), SHAPE).maps
    assert float(maps[0, 0].median()) == pytest.approx(0.02, rel=0.15)
    assert float(maps[0, 2, 0, 0]) == pytest.approx(correlation, abs=0.1)


@pytest.mark.parametrize(("count", "left"), [(3, 0.75), (20, 0.5), (33, 0.5), (100, 0.5)])
def test_it_finds_most_of_the_noise_in_a_loop_of_any_length(count, left):
    noise = grain(count)
    found = estimate_noise(beating(count) + noise, SHAPE).noise
    assert (noise - found).std() < left * noise.std()


def test_the_order_of_the_frames_does_not_matter():
    frames, order = beating(12) + grain(12, 0.3), torch.arange(12) * 5 % 12
    shuffled, plain = (estimate_noise(each, SHAPE).noise for each in (frames[order], frames))
    torch.testing.assert_close(shuffled, plain[order], rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "frames",
    [beating(2) + grain(2), torch.zeros(5, *SHAPE), (beating(1) + grain(1)).expand(5, -1, -1)],
    ids=["two frames", "black", "copies"],
)
def test_nothing_is_taken_out_where_noise_cannot_be_told(frames):
    assert estimate_noise(frames, SHAPE).noise.abs().max() < 1e-6
