"""The shipped ventricle finder, on patients that it was not trained on."""

from dataclasses import replace

import numpy as np
import pytest
from skimage.draw import polygon2mask

from cinesr.evaluation.finder.outlining import area_mm2
from cinesr.evaluation.finder.tracing import trace_ventricle
from cinesr.evaluation.metrics.contours import Contours
from cinesr.folders import read_loops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


@pytest.fixture(scope="module")
def stack(images):
    return list(read_loops(images / "validation"))


@pytest.fixture(scope="module")
def tracing(stack):
    return trace_ventricle([each.loop for each in stack])


@pytest.fixture(scope="module")
def theirs(images, stack):
    """The outlines of the data's authors, by slice and frame."""
    contours = Contours(images / "contours")
    return {
        (at, outline.frame): outline.endocardium
        for at, each in enumerate(stack)
        for outline in contours.outlines(each.paths, each.loop.grid)
    }


def ours(tracing):
    return {(at, o.frame): o.endocardium for at, each in tracing.outlines.items() for o in each}


def total_mm2(outlines, frame):
    return sum(area_mm2(border) for (_, its), border in outlines.items() if its == frame)


def test_the_same_images_are_outlined_and_none_beyond_base_or_apex(stack, tracing, theirs):
    assert ours(tracing).keys() == theirs.keys()
    assert {at for at, _ in theirs} == set(range(1, len(stack) - 1))


def test_every_outline_agrees_with_the_authors(tracing, theirs):
    dice = []
    for image, border in ours(tracing).items():
        found, drawn = (polygon2mask((700, 700), 2 * each) for each in (border, theirs[image]))
        dice.append(2 * (found & drawn).sum() / (found.sum() + drawn.sum()))
    print(f"Dice: mean {np.mean(dice):.3f}, least {min(dice):.3f}")
    assert min(dice) >= 0.9


def test_the_volumes_are_within_a_tenth_of_the_authors(tracing, theirs):
    for frame in (tracing.diastole, tracing.systole):
        ratio = total_mm2(ours(tracing), frame) / total_mm2(theirs, frame)
        print(f"Frame {frame + 1}: {ratio - 1:+.1%}")
        assert ratio == pytest.approx(1, abs=0.1)


def test_units_orientation_place_and_slice_order_change_next_to_nothing(stack, tracing):
    def altered(loop):
        turned = np.roll(np.rot90(loop.pixels, axes=(1, 2)), (25, -30), (1, 2))
        return replace(loop, pixels=0.01 * turned)

    other = trace_ventricle([altered(each.loop) for each in reversed(stack)])
    assert {len(stack) - 1 - at for at in other.outlines} == tracing.outlines.keys()
    expected = total_mm2(ours(tracing), tracing.diastole)
    assert total_mm2(ours(other), other.diastole) == pytest.approx(expected, rel=0.03)


def test_a_siemens_stack_is_outlined_up_to_the_atria(images):
    loops = [each.loop for each in read_loops(images / "test/siemens-3t/short-axis")]
    tracing = trace_ventricle(sorted(loops, key=lambda loop: loop.grid.depth_mm))
    assert len(tracing.outlines) == len(loops) - 1
    full, empty = (total_mm2(ours(tracing), at) for at in (tracing.diastole, tracing.systole))
    assert 0.45 < 1 - empty / full < 0.75


def test_an_area_is_that_of_its_polygon():
    assert area_mm2(np.array([[1.0, 1], [1, 5], [4, 1]])) == 6
