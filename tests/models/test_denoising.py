"""With the shipped weights, noise goes, and what is faint or barely moves stays."""

import numpy as np
import pytest
import torch

from cinesr import enhance_array
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.errors import InputError
from cinesr.dicom.geometry import Grid
from cinesr.folders import read_loops
from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.fourier import resample
from cinesr.models.inference import load_model
from cinesr.pipeline import enhance_slice

SIDE, ACQUIRED, PHASES = 128, (128, 96), 20
DOWN, ACROSS = np.indices((SIDE, SIDE))
BEAT = np.linspace(0, 2 * np.pi, PHASES, endpoint=False)[:, None, None]
# Blood, septum, lateral wall, lung and liver in the real loop.
PLACES = [(56, 80), (66, 56), (58, 101), (30, 112), (105, 22)]


@pytest.fixture(scope="module")
def model():
    return load_model(device="cpu")


@pytest.fixture(scope="module", params=["even", "real"])
def scan(request):
    """A loop, and its noise: the standard deviation over time of still tissue."""
    if request.param == "even":
        return 300 + grain(PHASES, 10), 10
    loop = list(read_loops(request.getfixturevalue("images") / "validation"))[5].loop
    frames = loop.pixels[:, 64:192, 40:168]
    return frames, still_noise(frames, frames)


def still_noise(images, frames):
    """The noise of `images`, in the third of the tissue that changes least in `frames`."""
    change = torch.nn.functional.avg_pool2d(torch.tensor(frames.var(0))[None], 5, 1, 2)[0].numpy()
    tissue = frames.mean(0) > 0.12 * np.percentile(frames, 99.5)
    return float(
        np.sqrt(images.var(0)[tissue & (change < np.percentile(change[tissue], 30))].mean())
    )


def grain(count, deviation, side=SIDE):
    """As a scanner's: within its band, filtered, and shared between neighbouring frames."""
    white = torch.randn(count, side, side, generator=torch.Generator().manual_seed(0))
    shared = 100 + white + 0.3 * (white.roll(1, 0) + white.roll(-1, 0))
    protocol = Acquisition((side, side * 3 // 4), taper_from=0.7, edge_gain=0.3)
    noise = acquire(shared, protocol, (side, side)).numpy() - 100
    return noise * (deviation / noise.std())


def enhanced(model, frames, cyclic=True, **options):
    """The result, back on the grid of `frames`."""
    rows, columns = frames.shape[1:]
    grid = Grid((rows, columns), (1.4, 1.4))
    loop = CineLoop(frames.astype(np.float32), grid, (rows, columns * 3 // 4), cyclic)
    sharp = enhance_slice(loop, model, **options).pixels
    return resample(torch.tensor(sharp), (rows, columns)).numpy()


def spot(row, column):
    return np.exp(-((DOWN - row) ** 2 + (ACROSS - column) ** 2) / (2 * 1.5**2))


def share_of(pattern, images):
    return np.vdot(pattern, images) / np.vdot(pattern, pattern)


def test_denoise_sets_the_noise_that_is_left(model):
    frames = 300 + grain(PHASES, 10, 64)
    none, half, whole = (enhanced(model, frames, denoise=d).std() / 10 for d in (0, 0.5, 1))
    assert none == pytest.approx(1, abs=0.05)
    assert half == pytest.approx(0.55, abs=0.1)
    assert whole < 0.35


@pytest.mark.parametrize("denoise", [-0.1, 1.01, float("nan")])
def test_a_strength_beyond_0_to_1_is_refused(denoise):
    with pytest.raises(InputError, match="from 0 to 1"):
        enhance_array(np.ones((3, 32, 32)), denoise=denoise)


@pytest.mark.parametrize(("count", "left"), [(3, 0.9), (7, 0.7), (33, 0.5), (600, 0.5)])
def test_any_run_of_irregular_beats_gets_cleaner(model, count, left):
    angle = np.cumsum(np.random.default_rng(0).uniform(0.1, 0.5, count))[:, None, None]
    distance = np.hypot(DOWN - 32, ACROSS - 32)[:64, :64]
    clean = 150 + 200 / (1 + np.exp(distance - 12 - 4 * np.sin(angle)))
    error = enhanced(model, clean + grain(count, 10, 64), cyclic=False) - clean
    assert error.std() < left * 10
    assert error.std((1, 2)).max() < 10


def test_a_faint_spot_in_one_frame_stays_there_with_its_contrast(model, scan):
    frames, noise = scan
    plain = enhanced(model, frames)
    spots = {3 * n + 2: 5 * noise * spot(*place) for n, place in enumerate(PLACES)}
    marked = frames.copy()
    for phase, each in spots.items():
        marked[phase] += each
    change = enhanced(model, marked) - plain
    for phase, each in spots.items():
        before, kept, after = (share_of(each, change[phase + step]) for step in (-1, 0, 1))
        assert 0.85 <= kept <= 1.15
        assert max(abs(before), abs(after)) <= 0.1


def test_a_fainter_spot_that_circles_keeps_its_contrast_and_stands_out_more(model, scan):
    frames, noise = scan
    plain = enhanced(model, frames)
    spots = [2 * noise * spot(r + 3 * np.sin(BEAT), c + 3 * np.cos(BEAT)) for r, c in PLACES]
    change = enhanced(model, frames + sum(spots)) - plain
    kept = [share_of(each, change) for each in spots]
    assert 0.8 <= min(kept) <= max(kept) <= 1.15
    assert still_noise(plain, frames) / noise < min(kept)


@pytest.mark.parametrize("column", [6, 40, 64, 121])
@pytest.mark.parametrize("contrast", [150, 300])
def test_a_wall_that_moves_by_half_a_pixel_keeps_its_excursion(model, column, contrast):
    def wall(shift):
        return 200 + contrast / (1 + np.exp((np.abs(ACROSS - column - shift) - 3) / 0.6))

    motion = wall(0.25 * np.sin(BEAT)) - wall(0)
    sharp = enhanced(model, wall(0) + motion + grain(PHASES, 10))
    assert 0.9 <= share_of(motion, sharp - sharp.mean(0)) <= 1.15


def test_a_thin_fast_leaflet_is_neither_faded_nor_doubled(model):
    """It leaps up to five pixels a frame."""
    leaflet = -100 * np.exp(-((ACROSS - 64 - 16 * np.sin(BEAT)) ** 2) / (2 * 0.8**2))
    leaflet *= np.abs(DOWN - 64) < 8
    change = enhanced(model, 400 + leaflet + grain(PHASES, 10)) - 400
    for phase in (0, 1, 9, 10, 11, 19):
        assert 0.9 <= share_of(leaflet[phase], change[phase]) <= 1.25
        assert abs(share_of(leaflet[phase - 1], change[phase])) <= 0.12


@pytest.mark.parametrize("border", ["round", "one row and column"])
def test_a_blanked_border_leaves_no_rim_and_no_stripes(model, border):
    measured = np.hypot(DOWN - 64, ACROSS - 64) < 58 if border == "round" else DOWN * ACROSS > 0
    frames = ((500 + grain(8, 5)) * measured).astype(np.float32)
    sharp = enhance_slice(
        CineLoop(frames, Grid((SIDE, SIDE), (1, 1)), ACQUIRED, True), model
    ).pixels
    inside = np.kron(measured, np.ones((2, 2), bool))
    assert np.abs(sharp.mean(0)[inside] - 500).max() < 12
    assert not sharp[:, ~inside].any()
