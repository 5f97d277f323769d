import numpy as np
import pytest
import torch

from cinesr.kspace.radial import GOLDEN_ANGLE, trajectory, undersample
from cinesr.phantom import Phantom


@pytest.mark.parametrize("shape", [(16, 16), (13, 20), (18, 11)])
def test_it_equals_a_direct_fourier_sum_whose_angle_runs_on(shape):
    frames, spokes, first = np.random.default_rng(0).random((3, *shape), np.float32), 5, 7
    pixels = np.indices(shape).reshape(2, -1)
    count = 2 * max(shape)
    radii = 2 * np.pi * (np.arange(count) / count - 0.5)
    gridded = undersample(torch.tensor(frames), spokes, first)
    for number, frame in enumerate(frames):
        angles = np.radians(111.24611797) * (first + number * spokes + np.arange(spokes))
        points = np.stack([np.outer(turn(angles), radii).ravel() for turn in (np.sin, np.cos)])
        waves = np.exp(-1j * points.T @ pixels)
        direct = waves.conj().T @ (trajectory(angles, shape)[1] * (waves @ frame.ravel()))
        np.testing.assert_allclose(gridded[number].ravel(), abs(direct), atol=1e-3)


def test_a_spoke_stands_for_half_the_way_to_each_neighbour():
    _, areas = trajectory(np.radians([0.0, 210, 90]), (64, 64))
    # The lines lie at 0, 30 and 90 degrees, and together they fill the circle in a unit square.
    expected = np.array([60, 45, 75]) / 180 * np.pi / 4
    np.testing.assert_allclose(areas.reshape(3, -1).sum(1), expected, rtol=1e-3)


def test_enough_spokes_give_the_image_back_in_its_own_units():
    frames = torch.tensor(Phantom(phases=1, matrix=(56, 64), acquired=(32, 36), noise=0).frames())
    full, streaked = undersample(frames, 200), undersample(frames, 16)
    assert float(full.mean()) == pytest.approx(float(frames.mean()), rel=0.01)
    assert (full - frames).norm() < 0.03 * frames.norm() < (streaked - frames).norm() / 3
    assert np.degrees(GOLDEN_ANGLE) == pytest.approx(111.246, abs=1e-3)
