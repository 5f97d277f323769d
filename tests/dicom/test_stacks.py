import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.cine.spacing import find_gaps
from cinesr.dicom.cine.stacks import ReceivedSeries, judge_study
from cinesr.dicom.headers.read_header import read_header
from cinesr.folders import read_folder
from cinesr.phantom import Phantom
from tests.support.layouts import steep
from tests.support.variants import changed, cine, new_uid, private

LAYOUTS = pytest.mark.parametrize("apart", [False, True], ids=["one series", "a series a slice"])


def slices(count=6, phases=10, **changes):
    images = cine(Phantom(count, phases, (16, 16)), **changes)
    return [images[phases * n :][:phases] for n in range(count)]


def judge(series):
    plans = (plan_series([read_header(image) for image in images]) for images in series)
    return judge_study(dict(enumerate(map(ReceivedSeries, plans), 1)))


def laid_out(stack, apart):
    if not apart:
        return [[image for images in stack for image in images]]
    return [
        changed(images, SeriesNumber=n, SeriesInstanceUID=f"1.{n}")
        for n, images in enumerate(stack, 1)
    ]


def holes(stack, apart):
    (verdict,) = judge(laid_out(stack, apart)).stacks
    return [hole.kind for hole in verdict.defects]


@LAYOUTS
@pytest.mark.parametrize(
    ("kept", "spacing", "expected"),
    [
        ((0, 1, 2, 3, 4, 5), 10, []),
        ((2, 3, 4), 10, []),
        ((0, 1, 3, 4, 5), 10, ["gap"]),
        ((0, 1, 3, 4, 5), None, ["gap"]),
        ((0, 1, 3), None, ["gap"]),
        ((0, 2, 4), 10, ["gap"]),
        ((0, 3, 6, 8), 10, ["gap"]),
        ((0, 2, 4, 6), None, []),
        ((0, 2, 4), 20, []),
        ((1, 4, 7), 10, []),  # base, mid and apex
        ((0, 3, 8), 10, []),
        ((0, 3, 8), None, []),
        ((0, 1, 2, 3), 2, []),  # the space between slices, and not their pitch
        ((0, 1, 2, 3), 8, []),
    ],
)
def test_a_missing_slice_is_a_gap_but_a_sampled_ventricle_is_not(apart, kept, spacing, expected):
    stack = slices(9, 4, SpacingBetweenSlices=spacing)
    assert holes([stack[n] for n in kept], apart) == expected


@settings(max_examples=200)
@given(
    st.sets(st.integers(0, 13), min_size=4),
    st.sampled_from([(8, 8), (10, 8), (17.7, 6), (5, 5)]),
    st.booleans(),
)
def test_a_gap_names_just_the_missing_positions(kept, protocol, stated):
    pitch, thickness = protocol
    gaps = find_gaps([-40 + pitch * n for n in sorted(kept)], stated * pitch, thickness)
    named = {round((depth + 40) / pitch) for gap in gaps for depth in gap.missing_mm}
    if stated or any(n + 1 in kept for n in kept):
        assert named == set(range(min(kept), max(kept))) - kept


@LAYOUTS
@pytest.mark.parametrize("shift_mm", [0, 1.5, 3])
def test_a_repeated_slice_is_no_hole(apart, shift_mm):
    stack = slices(SpacingBetweenSlices=None, AcquisitionTime="120000")
    again = changed(copy.deepcopy(stack[2]), SOPInstanceUID=new_uid, AcquisitionTime="120500")
    normal = np.cross(*np.reshape(again[0].ImageOrientationPatient, (2, 3)))
    moved = (np.array(again[0].ImagePositionPatient) + shift_mm * normal).round(4).tolist()
    assert holes([*stack, changed(again, ImagePositionPatient=moved)], apart) == []


def test_a_series_that_lacks_phases_holds_its_siblings_unless_it_was_repeated():
    stack = slices(4)
    broken = changed(copy.deepcopy(stack[3][:5]), SOPInstanceUID=new_uid)
    (verdict,) = judge(laid_out([*stack[:3], broken], apart=True)).stacks
    assert verdict.problem == "the stack is incomplete: series 4 is held"
    assert holes([*stack, broken], apart=True) == []


def test_a_second_stack_over_the_same_ground_fills_no_gap_of_the_first():
    rest, stress = slices(), slices(SOPInstanceUID=new_uid)
    verdict = judge(laid_out(rest, apart=False) + laid_out(stress[:2] + stress[3:], apart=False))
    assert [(stack.keys, bool(stack.defects)) for stack in verdict.stacks] == [
        ((1,), False),
        ((2,), True),
    ]


def test_a_frame_of_reference_for_each_image_parts_no_stack():
    stack = slices(4, FrameOfReferenceUID=new_uid)
    assert holes(stack[:2] + stack[3:], apart=True) == ["gap"]


@pytest.mark.parametrize("change", [{"ProtocolName": "SAx stress"}, {"FrameOfReferenceUID": "1.2"}])
def test_another_protocol_or_frame_of_reference_is_another_stack(change):
    stack = slices(4)
    changed(stack[3], **change)
    assert [one.keys for one in judge(laid_out(stack, apart=True)).stacks] == [(1, 2, 3), (4,)]


@LAYOUTS
def test_philips_slice_count_promises_more_but_ges_image_count_does_not(apart):
    stack = [private(one, 0x20011018, "Philips Imaging DD 001", "SL", 3) for one in slices(3)]
    assert (holes(stack[:2], apart), holes(stack, apart)) == (["slices_promised"], [])
    assert holes(slices(3, ImagesInAcquisition=40), apart) == []


@LAYOUTS
@pytest.mark.parametrize(("phases", "expected"), [(8, ["short_loops"]), (16, []), (20, [])])
def test_uncounted_loops_must_cover_most_of_the_beat(apart, phases, expected):
    stack = slices(3, 20, CardiacNumberOfImages=None)
    assert holes([images[:phases] for images in stack], apart) == expected


def test_an_uncounted_loop_is_compared_with_those_of_other_series():
    stack = slices(3, 20, CardiacNumberOfImages=None)
    assert holes([*stack[:2], stack[2][:17]], apart=True) == ["short_loops"]


@LAYOUTS
def test_a_steep_stack_is_short_axis_from_its_sixth_slice_and_undecided_before(apart):
    def plans(count):
        return judge(laid_out(steep(slices(count, 4)), apart)).plans.values()

    assert all(plan.provisional and not plan.slices for plan in plans(5))
    assert all(plan.slices and plan.view == "short-axis" for plan in plans(6))


def test_one_frame_a_slice_may_yet_be_a_cine_unless_it_is_an_ungated_volume():
    def is_provisional(count, **changes):
        firsts = [images[0] for images in slices(count, CardiacNumberOfImages=None, **changes)]
        return judge([firsts]).plans[1].provisional

    assert is_provisional(3)
    assert is_provisional(1, TriggerTime=None)
    assert not is_provisional(3, TriggerTime=None)


def test_no_real_stack_has_a_hole(images):
    for folder in ("train", "validation", "test"):
        chosen = [series for series in read_folder(images / folder).series if series.plan.slices]
        assert chosen
        assert [series.stack.defects for series in chosen] == [()] * len(chosen)
    assert [len(series.stack.keys) for series in chosen] == [6] * 6


def promising(count):
    """A new Philips acquisition."""
    stack = slices(count, 4, SOPInstanceUID=new_uid)
    return [private(one, 0x20011018, "Philips Imaging DD 001", "SL", count) for one in stack]


@pytest.mark.parametrize(
    ("counts", "whole"),
    [((8, 3), [1]), ((3, 8), [2]), ((8, 1), [1]), ((3, 7), []), ((8, 8), [1, 2])],
)
def test_one_acquisition_keeps_no_promise_of_another(counts, whole):
    verdict = judge([laid_out(promising(8)[:count], apart=False)[0] for count in counts])
    assert [key for stack in verdict.stacks if not stack.defects for key in stack.keys] == whole


def test_a_repeated_slice_keeps_no_promise_of_another():
    assert holes(promising(4)[:3] + promising(4)[:1], apart=True) == ["slices_promised"]


@pytest.mark.parametrize("shift_mm", [-4, 4, 4.5])
@pytest.mark.parametrize("stated_mm", [None, 10])
def test_a_shifted_repeat_of_a_thin_slice_does_not_set_the_pitch(shift_mm, stated_mm):
    def missing(*depths):
        gaps = find_gaps(sorted([*depths, 10 + shift_mm]), stated_mm, 6)
        return [depth for gap in gaps for depth in gap.missing_mm]

    assert (missing(0, 10, 20, 30, 40), missing(0, 10, 20, 30, 50)) == ([], [40])


@pytest.mark.parametrize(("name", "expected"), [("SA T2 dark", []), ("SA cine", ["sibling_held"])])
def test_ges_stills_of_another_name_hold_no_cine_of_their_examination(name, expected):
    ge = {"Manufacturer": "GE MEDICAL SYSTEMS", "CardiacNumberOfImages": None}
    *cines, last = slices(4, SeriesDescription="SA cine", **ge)
    verdict = judge([*laid_out(cines, apart=False), changed(last[:1], SeriesDescription=name)])
    assert [hole.kind for stack in verdict.stacks for hole in stack.defects] == expected
