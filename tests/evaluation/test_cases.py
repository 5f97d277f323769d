import numpy as np
import pytest

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError
from cinesr.evaluation.cases import DEFAULT_CASES, Case, parse_case, simulate

FLAT = CineLoop(np.full((4, 96, 120), 100, np.float32), Grid((96, 120), (2, 2)), (72, 96), True)


@pytest.mark.parametrize(
    ("factor", "phase_axis", "matrix", "shape"),
    [
        ("1", 0, (72, 96), (96, 120)),
        ("3x", 0, (24, 32), (96, 120)),
        ("1.5", 0, (48, 64), (96, 120)),
        ("phase-3x", 0, (24, 96), (96, 120)),
        ("phase-3x", 1, (72, 32), (96, 120)),
        ("small-matrix-2x", 0, (36, 48), (48, 60)),
    ],
)
def test_a_factor_divides_the_acquired_matrix(factor, phase_axis, matrix, shape):
    scan = simulate(FLAT, parse_case(factor), phase_axis)
    assert (scan.acquired_matrix, scan.pixels.shape[1:]) == (matrix, shape)
    assert scan.grid.field_of_view_mm == pytest.approx((192, 240))
    np.testing.assert_allclose(scan.pixels, 100, rtol=1e-4)


def test_noise_is_seeded_and_falls_with_the_matrix():
    scan = simulate(FLAT, Case(2, "noisy"), seed=3).pixels
    unfiltered = 7 * np.sqrt(36 * 48 / (96 * 120))
    assert 0.75 * unfiltered < np.diff(scan, axis=0).std() / np.sqrt(2) < unfiltered
    np.testing.assert_array_equal(scan, simulate(FLAT, Case(2, "noisy"), seed=3).pixels)


def test_a_simulated_case_is_asked_for_by_its_name():
    cases = [*DEFAULT_CASES[1:], Case(32, "radial"), Case(1, "radial")]
    assert [parse_case(case.name) for case in cases] == cases


@pytest.mark.parametrize(
    "text", ["0.5", "9x", "nan", "-2", "blurry-2x", "radial-0", "radial-2x", ""]
)
def test_an_unknown_factor_is_refused(text):
    with pytest.raises(CinesrError, match="from 1 to 8"):
        parse_case(text)
