from collections import Counter

import numpy as np
import pytest

from cinesr.folders import read_loops
from cinesr.kspace.band import acquired_band, measure_band
from cinesr.phantom import Phantom


def scanned(frames, band, taper=False):
    """`frames` as a scanner would store them from only `band` samples."""
    weights = []
    for size, kept in zip(frames.shape[1:], band, strict=True):
        k = np.fft.fftfreq(size, 1 / size)
        edge = np.clip(4 * np.abs(k) / (kept / 2) - 3, 0, 1) * taper
        weights.append((-(kept // 2) <= k) * (k < kept - kept // 2) * np.cos(1.2 * edge) ** 2)
    return np.abs(np.fft.ifft2(np.fft.fft2(frames) * np.outer(*weights))).round().astype(np.float32)


@pytest.mark.parametrize("seed", range(40))
def test_a_right_claim_is_believed(seed):
    chance = np.random.default_rng(seed)
    matrix = chance.choice([32, 40, 64, 96, 128], 2)
    band = tuple((matrix * chance.choice([1, 0.9, 0.75, 0.5, 0.33], 2)).astype(int).tolist())
    phantom = Phantom(
        1, chance.integers(2, 9), tuple(matrix), band, chance.choice([0, 8, 60]), seed
    )
    assert acquired_band(phantom.frames(), band) == band


@pytest.mark.parametrize("claim", [None, (128, 128), (256, 256), (32, 32), (96, 64), (1, 1)])
def test_a_missing_or_stale_claim_gives_way_to_the_spectrum(claim):
    assert acquired_band(Phantom(1, 8, (128, 128), (64, 96)).frames(), claim) == (64, 96)


@pytest.mark.parametrize(
    "frames", [np.zeros((5, 64, 64)), np.ones((1, 64, 64)), np.eye(8)[None] * [[[1]], [[2]]]]
)
def test_where_the_spectrum_says_nothing_the_claim_or_the_size_stands(frames):
    frames = frames.astype(np.float32)
    assert acquired_band(frames, None) == frames.shape[1:]
    assert acquired_band(frames, (6, 500)) == (6, frames.shape[2])


@pytest.fixture(scope="module")
def real(images):
    return [found.loop for found in read_loops(images / "validation")]


def test_a_real_stack_without_its_tag_gives_the_same_band_in_every_slice(real):
    for claim in (256, 192), None, (128, 96):
        assert {acquired_band(loop.pixels, claim) for loop in real} == {(256, 192)}


def test_every_real_tag_is_believed_and_without_it_a_stack_keeps_one_size(images):
    read_as = Counter()
    for found in read_loops(images / "train", all_views=True):
        pixels, claim = found.loop.pixels, found.loop.acquired_matrix
        assert measure_band(pixels, claim) == (claim, claim)
        untagged = measure_band(pixels, None)
        assert untagged.nominal == (256, 256)
        read_as.update(zip(claim, untagged.acquired, strict=True))
    assert set(read_as) == {(160, 160), (192, 192), (192, 224), (224, 224), (224, 256), (256, 256)}
    assert read_as[224, 224] >= 30, read_as  # of 106


@pytest.mark.parametrize("band", [(128, 96), (85, 64), (64, 48), (171, 101)])
def test_faster_scans_of_a_real_slice(real, band):
    frames = real[5].pixels
    assert measure_band(scanned(frames, band), None) == (band, band)
    filtered = scanned(frames, band, taper=True)
    assert acquired_band(filtered, band) == band
    assert acquired_band(filtered, None) == pytest.approx(band, rel=0.1)
    assert (
        max(measure_band(filtered, None).nominal) == {128: 128, 85: 128, 64: 64, 171: 256}[band[0]]
    )


def test_a_jump_of_the_patient_is_not_the_edge_of_k_space(real):
    frames = scanned(real[6].pixels[:5, 64:192, 64:192], (128, 96))
    frames[3] = np.roll(frames[3], (5, 3), (0, 1))
    assert acquired_band(frames, (128, 96)) == acquired_band(frames, None) == (128, 96)
