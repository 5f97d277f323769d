import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cinesr.kspace.fourier import Taper, resample, to_images, to_kspace

shapes = st.tuples(st.integers(7, 40), st.integers(7, 40))
seeded = settings(max_examples=40, deadline=None, derandomize=True)


def waves(shape):
    """The same smooth scene, sampled at the pixel centres of any grid."""
    y, x = ((np.arange(size) + 0.5) / size * 2 * np.pi for size in shape)
    return torch.tensor(5 + np.sin(3 * y + 0.4)[:, None] * np.cos(2 * x) + np.sin(3 * x)).float()


@seeded
@given(shapes, shapes)
def test_a_scene_keeps_its_place_and_intensity_on_any_grid(old, new):
    torch.testing.assert_close(resample(waves(old), new), waves(new), atol=1e-4, rtol=0)


@seeded
@given(shapes, st.integers(0, 30), st.integers(0, 30))
def test_zero_filling_loses_nothing(shape, more_rows, more_columns):
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    filled = resample(images, (shape[0] + more_rows, shape[1] + more_columns))
    torch.testing.assert_close(resample(filled, shape), images, atol=1e-5, rtol=0)


def test_the_edge_of_the_band_can_be_left_out():
    grid = (-1.0) ** torch.arange(32)
    for shape in [(32, 32), (50, 32), (20, 64)]:
        scan = to_kspace(waves((32, 32)) + grid + grid[:, None], Taper(14, 14), Taper(3, 16))
        kept = to_images(shape, scan)
        torch.testing.assert_close(kept, waves(shape), atol=1e-4, rtol=0)


@seeded
@given(shapes, shapes, shapes)
def test_images_on_different_grids_add_up_in_kspace(one, other, shape):
    generator = torch.Generator().manual_seed(0)
    parts = [torch.rand(2, *each, generator=generator) for each in (one, other)]
    expected = sum(resample(part, shape) for part in parts)
    torch.testing.assert_close(to_images(shape, *map(to_kspace, parts)), expected)
