"""A real-time slice goes through the pipeline in parts, and none of its frames suffers for it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cinesr.dicom.cine.decoding import DecodedSlice, Rescale
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.dicom.io.pixel_format import PixelFormat
from cinesr.errors import FidelityError
from cinesr.models.base import SrRequest
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice, enhance_stored
from tests.models.test_released_checkpoints import RELEASED

BEAT = Phantom(slices=1, phases=19, matrix=(64, 64), acquired=(48, 64), noise=20)
BEATS = 4
FRAMES = np.concatenate([replace(BEAT, seed=seed).frames() for seed in range(BEATS)])
LOOP = CineLoop(FRAMES, Grid((64, 64), (5.0, 5.0)), BEAT.acquired, cyclic=False)


def in_parts_and_whole(model, cyclic):
    sharp = enhance_slice(replace(LOOP, cyclic=cyclic), model, denoise=1).pixels
    request = SrRequest(BEAT.acquired, sharp.shape[1:], denoise=1)
    return sharp, model.super_resolve(torch.tensor(FRAMES), request, cyclic).numpy()


@pytest.mark.parametrize("cyclic", [True, False])
def test_a_network_that_sees_only_flanking_frames_gives_the_same_pixels(cyclic):
    model = replace(load_model(RELEASED, "cpu"), precision=torch.float32)
    np.testing.assert_allclose(*in_parts_and_whole(model, cyclic), atol=0.02)


def test_the_shipped_network_is_as_near_the_truth_in_every_frame():
    results = in_parts_and_whole(load_model(device="cpu"), cyclic=False)
    truth = np.tile(BEAT.truth(0, results[0].shape[1:]), (BEATS, 1, 1))
    in_parts, whole = (np.square(each - truth).mean((1, 2)) for each in results)
    loss_db = 10 * np.log10(in_parts / whole)
    assert loss_db.mean() < 0.05
    assert loss_db.max() < 0.3


def test_each_frame_is_counted_once_and_stored_in_its_own_units():
    offsets = np.arange(len(FRAMES), dtype=np.float32)
    rescales = tuple(
        Rescale(PixelFormat(16, 16, False), 0.5, -offset) for offset in offsets.tolist()
    )
    model, batches = load_model(device="cpu"), []
    stored = enhance_stored(DecodedSlice(LOOP, rescales), model, on_batch=batches.append)
    expected = 2 * (enhance_slice(LOOP, model).pixels + offsets[:, None, None])
    np.testing.assert_allclose(stored, expected, atol=0.501)
    assert sum(batches) == len(FRAMES)


def test_a_spoilt_frame_of_the_last_part_is_caught_and_named(monkeypatch):
    model = load_model(device="cpu")
    super_resolve = model.super_resolve

    def shifting_the_last_frame(*arguments):
        sharp = super_resolve(*arguments).clone()
        if arguments[-1].stop == len(FRAMES):
            sharp[-1] = sharp[-1].roll(2, 0)
        return sharp

    monkeypatch.setattr(model, "super_resolve", shifting_the_last_frame)
    with pytest.raises(FidelityError, match="frame 76 is shifted"):
        enhance_slice(LOOP, model)
