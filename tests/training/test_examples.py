import math

import numpy as np
import pytest
import torch

from cinesr.kspace.fourier import resample
from cinesr.training.anatomy import SIZE
from cinesr.training.corpus import TrainingLoop
from cinesr.training.examples import draw_example, draw_pair, known_frequencies


def grain(acquired):
    """A loop that fills its acquired band evenly, and holds nothing beyond it."""
    noise = torch.randn(1, *acquired, generator=torch.Generator().manual_seed(0))
    return TrainingLoop(0.5 + 0.15 * resample(noise, (256, 256)).expand(4, -1, -1), acquired)


def test_an_example_follows_from_its_seed():
    first, again, other = (
        draw_example(grain((128, 96)), np.random.default_rng(seed))[0] for seed in (1, 1, 2)
    )
    assert torch.equal(first.scan, again.scan)
    assert not torch.equal(first.scan, other.scan)


def test_no_error_is_counted_where_the_target_was_never_measured():
    window = torch.outer(*[torch.hann_window(SIZE)] * 2)
    ratios = []
    for seed in range(40):
        [example] = draw_example(grain((160, 96)), np.random.default_rng(seed))
        known = known_frequencies(example.to_source_band, SIZE)[0]
        power = (
            torch.fft.rfft2((example.target[0] - example.target[0].mean()) * window).abs().square()
        )
        if known.float().mean() < 0.8:
            ratios.append(power[~known].mean() / power[known].median())
    assert len(ratios) >= 5
    assert np.median(ratios) < 0.1


def test_examples_cover_one_to_eight_times_along_each_axis():
    source, rng = grain((256, 256)), np.random.default_rng(0)
    shares = np.array(
        [draw_example(source, rng)[0].sampling_fraction[0].tolist() for _ in range(150)]
    )
    assert shares.max(0) == pytest.approx([0.5, 0.5])
    assert all(math.log2(1 / least) > 2.5 for least in shares.min(0))


def test_noise_is_mostly_shared_between_neighbouring_frames_as_a_scanners_is():
    source, rng = TrainingLoop(torch.full((20, 64, 64), 0.5), (64, 64)), np.random.default_rng(0)
    correlations = []
    for _ in range(20):
        [example] = draw_example(source, rng)
        noise = (example.scan - example.noiseless)[:, 16:-16, 16:-16]
        correlations.append(float((noise[1:] * noise[:-1]).mean() / noise.square().mean()))
    assert 0.4 < np.median(correlations) < 0.7
    assert min(correlations) < 0.1


def test_the_scans_of_a_pair_differ_by_faint_spots_and_by_more_noise():
    source, rng = TrainingLoop(torch.full((20, 64, 64), 0.5), (64, 64)), np.random.default_rng(0)
    for _ in range(4):
        plain, marked = draw_pair(source, rng)
        noise, more = ((each.scan - each.noiseless).std() for each in (plain, marked))
        spots = (marked.target - plain.target).abs()
        assert noise < more < 2 * noise
        assert spots.median() < 0.1 * noise < noise < spots.max() < 25 * noise
