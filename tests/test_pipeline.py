from dataclasses import replace

import numpy as np
import pytest
import torch

import cinesr
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError, ModelError
from cinesr.kspace.fourier import resample
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice

PHANTOM = Phantom(slices=1, phases=6, matrix=(64, 64), acquired=(48, 64), noise=2)


def test_an_array_comes_back_closer_to_the_truth_than_zero_filling():
    frames, truth = PHANTOM.frames(0), PHANTOM.truth(0, (128, 128))
    sharp = cinesr.enhance_array(frames, acquired_matrix=np.array([48.0, 64.0]))
    filled = resample(torch.tensor(frames), (128, 128)).numpy()
    assert sharp.dtype == np.float32
    assert np.mean((sharp - truth) ** 2) < 0.9 * np.mean((filled - truth) ** 2)


@pytest.mark.parametrize(("cyclic", "differing"), [(True, []), (False, [0, 1, 2, 3, 4, 5])])
def test_a_loop_that_wraps_has_no_first_frame(cyclic, differing):
    frames = PHANTOM.frames(0)
    model = replace(load_model(device="cpu"), precision=torch.float32)
    first, second = (
        enhance_slice(CineLoop(each, Grid((64, 64), (1, 1)), (48, 64), cyclic), model).pixels
        for each in (frames, np.roll(frames, 3, 0))
    )
    change = np.abs(np.roll(second, -3, 0) - first).max((1, 2))
    assert np.flatnonzero(change > 1).tolist() == differing  # a grey level, of 1,100


@pytest.mark.parametrize("shape", [(1, 32, 32), (2, 33, 47), (3, 5, 9)])
@pytest.mark.parametrize("value", [0, 700, -20])
def test_an_even_image_of_any_size_stays_even(shape, value):
    sharp = cinesr.enhance_array(np.full(shape, value, np.int16))
    assert sharp.shape == (shape[0], 2 * shape[1], 2 * shape[2])
    np.testing.assert_allclose(sharp, value, rtol=0.01)


@pytest.mark.parametrize(
    ("frames", "options", "cause"),
    [
        (np.zeros((8, 8)), {}, "frames, rows, columns"),
        (np.zeros((0, 8, 8)), {}, "frames, rows, columns"),
        (np.full((3, 8, 8), np.nan), {}, "not finite"),
        (np.zeros((3, 8, 8), complex), {}, "complex"),
        ([[[1, 2], [3]]], {}, "one array"),
        (np.zeros((3, 8, 8)), {"acquired_matrix": (8, 0, 0, 8)}, "acquired matrix"),
        (np.zeros((3, 8, 8)), {"scale": 0}, "scale"),
        (np.zeros((3, 8, 8)), {"acquired_matrix": (0, 8)}, "acquired matrix"),
    ],
)
def test_a_bad_array_is_refused_with_the_cause(frames, options, cause):
    with pytest.raises(CinesrError, match=cause):
        cinesr.enhance_array(frames, **options)


@pytest.mark.parametrize("device", ["tpu", "cuda:99"])
def test_a_device_that_is_not_there_is_named(device):
    with pytest.raises(ModelError, match=device):
        cinesr.enhance_array(PHANTOM.frames(0), device=device)


def test_an_offset_below_zero_moves_the_result_by_as_much():
    frames = np.rint(PHANTOM.frames(0) - PHANTOM.frames(0).min())
    plain, lowered = (
        cinesr.enhance_array(frames - offset, acquired_matrix=(48, 64)) for offset in (0, 1024)
    )
    np.testing.assert_allclose(lowered + 1024, plain, atol=0.01)
