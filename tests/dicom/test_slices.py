import copy
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cinesr.dicom.cine.missing_phases import missing_phases
from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.headers.header import Header
from cinesr.dicom.headers.read_header import read_header
from cinesr.phantom import Phantom
from tests.support import variants
from tests.support.variants import changed, cine, new_uid


def stack(slices=3, phases=10, **changes):
    return cine(Phantom(slices, phases, (16, 16)), **changes)


def plan(images):
    return plan_series([read_header(image) for image in images])


def uids(slice_):
    return [frame.instance_uid for frame in slice_.frames]


def uids_of(images):
    return [image.SOPInstanceUID for image in images]


HEADERS = [read_header(image) for image in stack()]


@settings(max_examples=30)
@given(st.permutations(HEADERS))
def test_keys_last_and_slices_complete_in_any_order_of_arrival(headers):
    keys = set()
    for count in range(1, len(headers) + 1):
        so_far = plan_series(headers[:count])
        assert so_far.skip_reason is None
        assert keys <= (keys := {slice_.key for slice_ in so_far.slices})
        assert all((s.state == "complete") == (len(s.frames) == 10) for s in so_far.slices)
    assert [s.frames for s in so_far.slices] == [s.frames for s in plan_series(HEADERS).slices]


def test_records_survive_json():
    slice_ = plan_series(HEADERS).slices[0]
    assert Header.from_json(HEADERS[0].to_json()) == HEADERS[0]
    assert Slice.from_json(slice_.to_json()) == slice_
    assert "PHANTOM" not in HEADERS[0].to_json()


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("phase", [0, 4, 9])
@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_missing_phase_holds_the_series_and_names_the_slice(position, phase, counted):
    images = stack() if counted else stack(CardiacNumberOfImages=None)
    del images[10 * position + phase]
    reason = plan(images).hold_reason
    assert reason.startswith(f"slice {position + 1} of 3 ")  # as its instance numbers run
    assert reason.count(" of 3 ") == 1
    assert not counted or "has 9 of its 10 phases" in reason
    if counted or phase == 4:
        assert reason.endswith(f"(missing: phase {phase + 1} at {90 * phase} ms)")


@given(st.sets(st.integers(0, 19), min_size=1, max_size=18), st.floats(0, 0.6))
def test_missing_phases_are_named_whichever_they_are(lost, delay):
    first = HEADERS[0].frames[0]
    times = [45 * (phase + delay) for phase in range(20)]
    frames = [
        replace(first, trigger_ms=time, phase_count=20, acquisition_time_s=None) for time in times
    ]
    found = missing_phases([frame for phase, frame in enumerate(frames) if phase not in lost])
    assert [phase.number for phase in found] == [phase + 1 for phase in sorted(lost)]
    assert [phase.trigger_ms for phase in found] == pytest.approx(
        [times[phase] for phase in sorted(lost)], abs=0.51
    )


@pytest.mark.parametrize("phase", [0, 4, 9])
def test_a_multi_frame_stack_short_of_a_phase_is_held(phase):
    images = stack()
    del images[10 + phase]
    assert plan([variants.enhanced(images)]).hold_reason.startswith("slice 2 of 3")


def test_only_a_count_or_a_whole_instance_spares_the_quiet_period():
    def states(images):
        return {slice_.state for slice_ in plan(images).slices}

    assert states(stack()) == states([variants.enhanced(stack())]) == {"complete"}
    assert states(stack(CardiacNumberOfImages=None)) == {"unsure"}


@pytest.mark.parametrize("changes", [{}, {"CardiacNumberOfImages": None}])
def test_slices_may_differ_in_their_number_of_phases(changes):
    images = stack(3, 10)[:20] + stack(3, 8)[16:]
    found = plan(changed(images, SeriesInstanceUID="1.2", **changes))
    assert found.hold_reason is None
    assert [len(slice_.frames) for slice_ in found.slices] == [8, 10, 10]


def repeated(first, stretch, **changes):
    return changed(
        copy.deepcopy(first),
        SOPInstanceUID=new_uid,
        TriggerTime=lambda image: round(image.TriggerTime * stretch + 3 * (stretch != 1), 2),
        **changes,
    )


@pytest.mark.parametrize("count", [10, None])
@pytest.mark.parametrize("stretch", [1, 1.03])
@pytest.mark.parametrize(
    ("before", "clue"),
    [
        ("120000", {"AcquisitionTime": "120030"}),
        ("235950", {"AcquisitionTime": "000010"}),
        ("120000", {"InstanceNumber": lambda image: image.InstanceNumber + 10}),
    ],
)
def test_a_repeated_breath_hold_gives_both_loops(before, clue, stretch, count):
    first = stack(1, AcquisitionTime=before, CardiacNumberOfImages=count)
    second = repeated(first, stretch, **clue)
    found = plan(random.Random(0).sample(first + second, 20))
    assert found.hold_reason is None
    assert [uids(slice_) for slice_ in found.slices] == [uids_of(first), uids_of(second)]


@pytest.mark.parametrize("stretch", [1, 1.03])
def test_a_repeat_that_nothing_parts_is_held(stretch):
    first = stack(1)
    assert "phases that come twice" in plan(first + repeated(first, stretch)).hold_reason


def test_halves_of_two_breath_holds_are_not_one_loop():
    first = stack(1, AcquisitionTime="120000")
    second = repeated(first, 1, AcquisitionTime="120030")
    assert [s.state for s in plan(first[:5] + second[5:]).slices] == ["incomplete"] * 2


@pytest.mark.parametrize(
    ("changes", "cyclic"),
    [
        ({}, True),
        ({"NominalInterval": None}, True),
        ({"NominalInterval": 1100}, False),
        ({"CardiacSynchronizationTechnique": "PROSPECTIVE"}, False),
        ({"NominalInterval": 1100, "ImageType": ["ORIGINAL", "PRIMARY", "M", "RETRO"]}, True),
        ({"NominalInterval": 600, "CardiacSynchronizationTechnique": "RETROSPECTIVE"}, True),
        ({"NominalInterval": None, "HeartRate": None}, None),
    ],
)
def test_only_a_loop_that_covers_the_beat_wraps(changes, cyclic):
    assert plan(stack(1, **changes)).slices[0].cyclic is cyclic


@pytest.mark.parametrize(
    "trigger", [lambda i: 50 * i.InstanceNumber, lambda i: 50 * i.InstanceNumber % 900, 0, None]
)
def test_a_real_time_cine_is_one_loop_that_does_not_wrap(trigger):
    images = stack(
        1,
        70,
        CardiacNumberOfImages=None,
        TriggerTime=trigger,
        AcquisitionTime=lambda image: f"1200{0.05 * image.InstanceNumber:06.3f}",
    )
    (slice_,) = plan(images[::-1]).slices
    assert (uids(slice_), slice_.problem, slice_.cyclic) == (uids_of(images), None, False)


def test_two_patients_never_share_a_series():
    (one,), (other,) = stack(1, 1), stack(1, 1, PatientID="another")
    assert read_header(one).series_key != read_header(other).series_key


@pytest.mark.parametrize("lost", ["ImagePositionPatient", "PixelSpacing", "BitsAllocated"])
def test_an_end_slice_that_cannot_be_used_holds_the_series(lost):
    images = stack()
    for image in images[-10:]:
        delattr(image, lost)
    assert plan(images).hold_reason.startswith("10 of its images cannot be used")


def test_an_ungated_picture_filed_with_a_cine_does_not_hold_it():
    images = stack()
    picture = copy.deepcopy(images[0])
    picture.SOPInstanceUID = "2.25.1"
    del picture.ImagePositionPatient, picture.TriggerTime
    found = plan([*images, picture])
    assert (len(found.slices), found.hold_reason) == (3, None)


def test_a_radial_scan_is_known_by_its_header():
    assert not plan(stack()).slices[0].frames[0].radial
    assert plan(stack(GeometryOfKSpaceTraversal="RADIAL")).slices[0].frames[0].radial
