import numpy as np
import pytest

from cinesr.phantom import Phantom
from tests.support.peers import dciodvfy_errors


def test_its_files_are_valid_mr_images(tiny_series):
    assert dciodvfy_errors(tiny_series[-1]) == set()


def test_equal_phantoms_agree_and_others_share_no_uid():
    first, again, other = (Phantom(1, 3, (16, 16), seed=seed).datasets() for seed in (1, 1, 2))
    assert first == again
    assert not {i.SOPInstanceUID for i in first} & {i.SOPInstanceUID for i in other}


def test_it_holds_next_to_nothing_beyond_the_acquired_matrix():
    frame = Phantom(1, 1, (128, 128), acquired=(48, 64)).frames()[0]
    power = np.abs(np.fft.fftshift(np.fft.fft2(frame - frame.mean()))) ** 2
    assert power[40:89, 32:97].sum() > 0.995 * power.sum()


def test_the_images_lie_where_the_truth_does():
    phantom = Phantom(1, 1, (96, 128), acquired=(72, 96))
    image, truth = phantom.frames()[0], phantom.truth(0, (96, 128))[0]
    errors = {
        (down, across): np.abs(np.roll(image, (down, across), (0, 1)) - truth).mean()
        for down in (-1, 0, 1)
        for across in (-1, 0, 1)
    }
    assert errors[-1, 0] == pytest.approx(errors[1, 0], rel=0.05)
    assert errors[0, -1] == pytest.approx(errors[0, 1], rel=0.05)
    assert min(errors, key=errors.get) == (0, 0)


def test_the_blood_pools_shrink_in_systole():
    heart = Phantom(phases=20).truth(0, (128, 128))[:, 40:90, 30:85]
    area = (heart > 500).sum(axis=(1, 2))
    assert area.argmax() == 0
    assert area.argmin() in (7, 8)
    assert area.min() < 0.65 * area.max()
