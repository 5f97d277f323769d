import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cinesr.dicom.errors import LimitError
from cinesr.dicom.geometry import Grid


@pytest.mark.parametrize(
    ("stored", "spacing", "acquired", "scale", "expected"),
    [
        ((256, 256), (1.4, 1.4), (256, 192), 2, (512, 512)),
        ((256, 256), (1.4, 1.4), (96, 128), 2, (256, 256)),
        ((256, 256), (1.4, 1.4), (64, 48), 2, (256, 256)),
        ((208, 256), (1.4, 1.4), (191, 256), 2, (416, 512)),
        ((208, 256), (1.4, 1.4), (191, 256), 3, (624, 768)),
        ((128, 256), (2.8, 1.4), (128, 256), 2, (512, 512)),
        ((208, 256), (1.4, 1.4), (100, 150), 2, (247, 304)),
    ],
)
def test_output_matrix(stored, spacing, acquired, scale, expected):
    grid = Grid(stored, spacing).refined(acquired, scale)
    assert grid.shape == expected
    assert grid.spacing_mm[0] == pytest.approx(grid.spacing_mm[1])


sides = st.tuples(st.integers(16, 512), st.integers(16, 512))


@given(sides, sides, st.tuples(st.floats(1, 2), st.floats(1, 2)), st.floats(1, 4))
def test_output_has_the_field_of_view_and_no_fewer_pixels(shape, acquired, spacing, scale):
    acquired = tuple(map(min, acquired, shape))
    grid = Grid(shape, spacing).refined(acquired, scale)
    assert np.multiply(grid.shape, grid.spacing_mm) == pytest.approx(np.multiply(shape, spacing))
    assert min(np.subtract(grid.shape, shape)) >= 0
    assert grid.spacing_mm[0] == pytest.approx(grid.spacing_mm[1], rel=1 / min(grid.shape))


def test_an_output_past_the_limit_is_refused():
    with pytest.raises(LimitError, match="output matrix is 8,192, over the limit of 4,096"):
        Grid((1024, 1024), (1, 1)).refined((1024, 1024), 8)
