"""A missing slice is named by the numbers that a PACS shows."""

import pytest

from tests.dicom.test_stacks import judge, laid_out, slices
from tests.support.variants import enhanced


def problem(series):
    (verdict,) = judge(series).stacks
    return verdict.problem.removeprefix("the stack is incomplete: ")


def without(stack, *numbers):
    return [images for number, images in enumerate(stack, 1) if number not in numbers]


def numbered(images):
    for number, image in enumerate(images, 1):
        image.InstanceNumber = number


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(
    ("missing", "which", "series", "images"),
    [
        ((3,), "slice 3 of 12 is missing,", "2 and 4", "8 and 13"),
        ((2, 3), "slices 2 and 3 of 12 are missing,", "1 and 4", "4 and 13"),
        ((2, 5, 6), "slices 2, 5 and 6 of 12 are missing, the first", "1 and 3", "4 and 9"),
        (range(4, 9), "5 of 12 slices, from slice 4 on, are missing,", "3 and 9", "12 and 33"),
    ],
)
def test_slices_are_counted_from_the_end_that_a_viewer_shows_first(
    backwards, missing, which, series, images
):
    stack = slices(12, 4)[:: -1 if backwards else 1]
    numbered(laid_out(stack, apart=False)[0])
    together = laid_out(without(stack, *missing), apart=False)
    assert problem(together) == f"{which} in a gap between images {images}"
    apart = without(laid_out(stack, apart=True), *missing)
    assert problem(apart) == f"{which} in a gap between series {series}"


@pytest.mark.parametrize("layout", ["phase by phase", "multi-frame"])
def test_no_image_is_named_where_the_numbers_would_mislead(layout):
    stack = slices(6, 4)
    numbered(image for phase in zip(*stack, strict=True) for image in phase)
    [images] = laid_out(without(stack, 3), apart=False)
    series = [enhanced(images)] if layout == "multi-frame" else images
    assert problem([series]) == "slice 3 of 6 is missing, in a gap between its slices"
