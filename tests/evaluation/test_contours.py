from pathlib import Path

import pytest

from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError
from cinesr.evaluation.metrics.contours import Contours

GRID = Grid((40, 60), (2.0, 1.0))
IMAGES = [Path("data/heart/dicom", name) for name in ("9.dcm", "IM-0048-0001.dcm", "48.dcm")]


def contours(folder, text):
    file = folder / "heart/i-contours/IM-0001-0048-icontour-manual.txt"
    file.parent.mkdir(parents=True)
    file.write_bytes(text)
    return Contours(folder)


def test_a_contour_belongs_to_its_stack_and_last_number(tmp_path):
    found = contours(tmp_path, b"50 10\r\n55.5 10\r\n50 20\r\n\r\n")
    [outline] = found.outlines(IMAGES, GRID)
    assert (outline.frame, outline.epicardium) == (2, None)
    assert outline.endocardium.tolist() == [[20, 50], [20, 55.5], [40, 50]]
    assert not found.outlines([Path("data/other/48.dcm")], GRID)
    assert not found.outlines(IMAGES[2:] * 3, GRID)


@pytest.mark.parametrize(
    "text", [b"", b"x y", b"\xff", b"1 1 2 2 3", b"1 1\n2 2\n3 nan", b"1 1\n2 2\n3 41"]
)
def test_a_faulty_contour_is_named(tmp_path, text):
    with pytest.raises(CinesrError, match=r"0048-icontour-manual\.txt is not"):
        contours(tmp_path, text).outlines(IMAGES, GRID)
