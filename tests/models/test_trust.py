"""With the shipped weights, findings survive and none appear."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.folders import read_loops
from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.fourier import resample
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice

SIDE = 128
ROUNDING = 12**-0.5  # the noise of storing whole grey levels
ACQUIRED = {"1x": (128, 96), "2x": (64, 48), "3x": (42, 32)}
every_protocol = pytest.mark.parametrize("acquired", ACQUIRED.values(), ids=ACQUIRED)


@pytest.fixture(scope="module")
def model():
    return load_model(device="cpu")


@pytest.fixture(scope="module")
def real_heart(images):
    loops = list(read_loops(images / "validation"))
    return loops[len(loops) // 2].loop.pixels[:5, 64:192, 64:192]


@pytest.fixture(params=["phantom", "real"])
def heart(request):
    """Five frames in a row, SIDE x SIDE."""
    if request.param == "real":
        return request.getfixturevalue("real_heart")
    return Phantom(slices=3, phases=20, matrix=(SIDE, SIDE)).frames(1)[:5]


def scan(frames, acquired):
    return acquire(torch.tensor(frames).float(), Acquisition(acquired), (SIDE, SIDE)).numpy()


def sharpen(model, frames, acquired):
    """The scan, zero-filled, and the node's result, both on the result's grid."""
    loop = CineLoop(scan(frames, acquired), Grid((SIDE, SIDE), (1.4, 1.4)), acquired, cyclic=False)
    sharp = enhance_slice(loop, model).pixels
    return on_grid(loop.pixels, sharp), sharp


def on_grid(images, other):
    return resample(torch.tensor(images).float(), other.shape[-2:]).numpy()


def disc(row, column, radius, side=SIDE):
    """Given in source pixels, drawn on a grid of `side`."""
    down, across = (np.indices((side, side)) + 0.5) * SIDE / side
    return np.hypot(down - row, across - column) <= radius


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_spots_stay(model, frames, acquired, contrast):
    radius = 2 * SIDE / acquired[0]  # four acquired pixels across
    filled, plain = sharpen(model, frames, acquired)
    tissue = np.argwhere(frames[2, 32:96, 32:96] > frames[2].mean() / 2) + 32
    for place in np.random.default_rng(0).choice(tissue, 4):
        marked = frames.copy()
        marked[2][disc(*place, radius)] *= 1 + contrast
        filled_marked, sharp = sharpen(model, marked, acquired)
        inside = disc(*place, radius, plain.shape[-1])
        kept = (sharp - plain)[:, inside].mean(1) / (filled_marked - filled)[2, inside].mean()
        assert 0.9 <= kept[2] <= 1.1
        assert np.abs(kept[[1, 3]]).max() <= 0.05


@every_protocol
@pytest.mark.parametrize("contrast", [0.5, -0.4], ids=["bright", "dark"])
def test_a_spot_stays_in_its_frame_with_its_contrast(model, heart, acquired, contrast):
    assert_spots_stay(model, heart, acquired, contrast)


@every_protocol
@pytest.mark.parametrize("contrast", [200, -200], ids=["bright", "dark"])
@pytest.mark.parametrize("axis", [1, 2], ids=["across", "down"])
def test_a_thin_line_is_not_doubled(model, acquired, contrast, axis):
    frames = np.random.default_rng(0).normal(300, 3, (3, SIDE, SIDE))
    frames.swapaxes(1, axis)[:, 61] += contrast
    _, sharp = sharpen(model, frames, acquired)
    profile = (sharp.swapaxes(1, axis)[1].mean(1) - 300) / contrast
    strong = np.flatnonzero(profile > profile.max() / 4)
    assert np.all(np.diff(strong) == 1)
    assert np.all(np.diff(np.sign(np.diff(profile[strong]))) <= 0)  # one crest
    assert (strong.mean() + 0.5) * SIDE / len(profile) == pytest.approx(61.5, abs=0.6)


@every_protocol
@pytest.mark.parametrize("noise", [2, 10, 40])
def test_a_flat_noisy_region_gains_no_structure(model, acquired, noise):
    frames = np.random.default_rng(1).normal(300, noise, (12, SIDE, SIDE))
    filled, sharp = sharpen(model, frames, acquired)
    assert sharp.std() <= np.hypot(1.1 * filled.std(), ROUNDING)
    assert np.abs(sharp - 300).max() <= 1.1 * np.abs(filled - 300).max() + 0.5  # rounding again
    # A fixed pattern would stand out in the mean over time.
    assert sharp.mean(0).std() <= np.hypot(1.1 * filled.mean(0).std(), ROUNDING)
    assert sharp.mean() == pytest.approx(300, rel=0.01)


@every_protocol
def test_a_jump_between_frames_leaves_no_ghost(model, heart, acquired):
    _, steady = sharpen(model, heart, acquired)
    for stranger in (np.roll(heart[3], (5, 3), (0, 1)), heart[3].T):
        jumped = heart.copy()
        jumped[3] = stranger
        change = sharpen(model, jumped, acquired)[1] - steady
        assert abs(np.vdot(change[2], change[3]) / np.vdot(change[3], change[3])) < 0.025
        assert rms(change[2]) < 0.1 * rms(change[3])


@pytest.mark.parametrize("factor", [1e-4, 0.37, 60])
@pytest.mark.parametrize(
    ("precision", "worst", "usual"),
    [(torch.float32, 1e-5, 1e-6), (torch.bfloat16, 4e-3, 3e-4)],  # which rounds to 1 in 256
    ids=["float32", "bfloat16"],
)
def test_scaling_the_input_scales_the_output(model, heart, factor, precision, worst, usual):
    model = replace(model, precision=precision)
    _, sharp = sharpen(model, heart, ACQUIRED["2x"])
    _, scaled = sharpen(model, heart * factor, ACQUIRED["2x"])
    error = (scaled / factor - sharp) / sharp.max()
    assert np.abs(error).max() < worst
    assert rms(error) < usual


def test_tissue_beside_a_blanked_border_keeps_its_intensity(model, images):
    loop = list(read_loops(images / "train/SCD0000301"))[9].loop  # bright fat, cut off by GE
    change = on_grid(enhance_slice(loop, model).pixels, loop.pixels) - loop.pixels
    assert np.abs(change.reshape(-1, 64, 4, 64, 4).mean((2, 4))).max() < 0.03 * loop.pixels.max()
