"""A stack goes out whole or not at all, whether it is one series or one series a slice."""

import pytest
from pydicom.uid import ExplicitVRLittleEndian

from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import to_bytes
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from cinesr.node.jobs.states import TaskState
from cinesr.node.tasks import leases
from tests.support.layouts import steep
from tests.support.synchronous_node import series
from tests.support.variants import changed, enhanced

SPARE = {"name": "spare", "address": "SPARE@127.0.0.1:1"}
pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def joined(slices):
    return [image for images in slices for image in images]


def held(sync_node):
    """The kinds of hold that operations see."""
    details = (sync_node.detail(job.id) for job in sync_node.jobs() if job.state == "held")
    return {hold.kind for detail in details for hold in detail.holds}


def states(sync_node):
    return {job.state for job in sync_node.jobs()}


@pytest.mark.parametrize("way_out", ["the rest", "a release"])
@pytest.mark.parametrize(
    ("fault", "sent"),
    [("gap", (0, 1, 3, 4, 5)), ("gap", (0, 2, 4)), ("broke_off", (0, 1, 2))],
)
def test_a_stack_with_a_hole_reaches_no_destination(sync_node, stack, fault, sent, way_out):
    sync_node.restart(destinations=[SPARE])
    slices = stack()
    ending = "abort" if fault == "broke_off" else "release"
    sync_node.receive(joined(slices[n] for n in sent), quiet=False, ending=ending)
    sync_node.restart()
    assert sync_node.run() == sync_node.deliver("spare") == []
    assert (states(sync_node), held(sync_node)) == ({"held"}, {fault})
    assert len({job.stack_id for job in sync_node.jobs()}) == 1

    if way_out == "a release":
        [lifted] = actions.release(sync_node.node, 1, "a test")
        assert (lifted.kind, lifted.on) == (fault, "stack")
        assert len(sync_node.run()) == 4 * len(sent)
    sync_node.run(joined(images for n, images in enumerate(slices) if n not in sent))
    assert (len(sync_node.sent), len(sync_node.deliver("spare")), states(sync_node)) == (
        24,
        24,
        {"delivered"},
    )


def test_releasing_one_gap_accepts_no_other(sync_node, stack):
    slices = stack(7)
    sync_node.run(joined(slices[:2] + slices[3:5]))
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 16
    assert (sync_node.run(slices[6]), held(sync_node)) == ([], {"gap"})
    assert len(sync_node.run(slices[5])) == 8


def test_slices_flow_until_a_hole_is_known_and_retention_forgets_no_hole(sync_node, stack):
    slices = stack()
    assert [len(sync_node.run(slices[n])) for n in (0, 1, 3, 4)] == [4, 4, 0, 0]
    sync_node.let_days_pass(30)
    assert (sync_node.run(slices[5]), held(sync_node)) == ([], {"gap"})
    assert len(sync_node.run(slices[2])) == 16
    sync_node.let_days_pass(8)
    assert (sync_node.files(), {job.purged for job in sync_node.jobs()}) == ([], {True})


@pytest.mark.parametrize("others_have_gone", [False, True])
def test_a_refused_last_slice_holds_the_stack_until_it_is_taken(sync_node, stack, others_have_gone):
    *slices, last = stack()
    sync_node.receive(joined(slices))
    if others_have_gone:
        sync_node.run()
    for image in last:
        sync_node.notes.record_refusal(read_header(image))
    assert (sync_node.run(), held(sync_node)) == ([], {"images_refused"})
    assert "4 of its images were refused" in sync_node.jobs()[-1].reason
    sync_node.run(last)
    assert (len(sync_node.sent), states(sync_node)) == (24, {"delivered"})


@pytest.mark.parametrize("ending", ["abort", "release"])
def test_uncounted_loops_that_stop_at_8_of_20_phases_are_held(sync_node, stack, ending):
    by_phase = joined(zip(*stack(3, 20, CardiacNumberOfImages=None), strict=True))
    assert sync_node.run(by_phase[: 3 * 8], ending=ending) == []
    assert "short_loops" in held(sync_node)
    assert len(sync_node.run(by_phase[3 * 8 :])) == 60


def test_a_slice_that_lacks_a_phase_holds_its_stack_and_is_never_released(sync_node, stack):
    *images, last = joined(stack(3))
    assert sync_node.run(images, ending="abort") == []
    with pytest.raises(JobError, match="never sends a slice with a hole"):
        actions.release(sync_node.node, sync_node.jobs()[-1].id, "a test")
    assert len(sync_node.run([last])) == 12


def test_a_rejected_or_cancelled_slice_holds_its_stack(sync_node, stack):
    sync_node.receive(joined(stack(3)))
    sync_node.complete(sync_node.claim())
    assert sync_node.deliver() == []
    lease = sync_node.claim()
    leases.fail(sync_node.node, lease, "it departs", TaskState.REJECTED)
    assert (sync_node.run(), states(sync_node)) == ([], {"held"})
    actions.cancel(sync_node.node, lease.work.job_id, "a test")
    assert sync_node.run() == []
    actions.retry(sync_node.node, lease.work.job_id, "a test")
    assert len(sync_node.run()) == 12


def test_a_break_holds_only_the_stack_in_progress_and_a_clean_repeat_lifts_it(sync_node, stack):
    whole, broken = joined(stack(2)), joined(stack(2, series_number=2, ProtocolName="SAx stress"))
    assert len(sync_node.run(whole + broken, ending="abort")) == 8
    assert sync_node.run(broken[:1], ending="open") == []
    assert len(sync_node.run(broken[:1])) == 8
    assert sync_node.run(whole[:3], ending="abort") == []  # a PACS that repeats it, and gives up
    assert states(sync_node) == {"delivered"}


def test_a_stack_whose_series_differ_in_identity_is_held(sync_node, stack):
    slices = stack(3)
    changed(slices[2], PatientName="Other^Name")
    assert sync_node.run(joined(slices)) == []
    assert held(sync_node) in ({"two_identities"}, {"siblings_differ"})


def test_a_steep_unnamed_stack_is_delivered_though_it_comes_a_slice_at_a_time(sync_node, stack):
    slices = steep(stack(7))
    assert [len(sync_node.run(images)) for images in slices] == [0, 0, 0, 0, 0, 24, 4]
    assert states(sync_node) == {"delivered"}


def test_a_person_can_have_a_steep_stack_of_few_slices(sync_node):
    [images] = steep([series(slices=1)])
    assert sync_node.run(images) == []
    assert "images are kept" in sync_node.job().reason
    actions.reprocess(sync_node.node, 1, "a test")
    assert (len(sync_node.run()), sync_node.job().generation) == (4, 0)


def test_an_abort_after_the_first_image_loses_nothing(sync_node, stack):
    first, *rest = joined(stack(2, 12, CardiacNumberOfImages=None))
    assert (sync_node.run([first], ending="abort"), states(sync_node)) == ([], {"skipped"})
    assert len(sync_node.run(rest)) == 24


def test_an_abort_after_the_first_image_of_a_slice_holds_the_slices_before_it(sync_node, stack):
    images = joined(stack(3, 12, CardiacNumberOfImages=None))
    assert sync_node.run(images[:25], ending="abort") == []
    assert len(sync_node.run(images[25:])) == 36


@pytest.mark.parametrize(
    "way", ["a slice a breath-hold", "image by image", "left open", "backwards", "prospective"]
)
def test_no_ordinary_way_of_sending_is_ever_held(sync_node, stack, way):
    uncounted = {"CardiacNumberOfImages": None, "NominalInterval": 1100}
    slices = stack(4, 6, **uncounted) if way == "prospective" else stack(4)
    if way == "image by image":
        images = joined(slices)
        for image in images[::3] + images[1::3] + images[2::3]:
            sync_node.run([image], quiet=False)
    elif way == "backwards":
        sync_node.run(joined(slices)[::-1])
    else:
        ending = "open" if way == "left open" else "release"
        assert all(sync_node.run(images, ending=ending) for images in slices)
    sync_node.run()
    assert (len(sync_node.sent), states(sync_node)) == (len(joined(slices)), {"delivered"})
    events = joined(sync_node.detail(job.id).events for job in sync_node.jobs())
    assert "held" not in {event.state for event in events}


def test_the_first_slice_settles_the_matrix_for_the_whole_stack(sync_node, stack):
    sync_node.receive(joined(stack(3, AcquisitionMatrix=None)))
    first, racing = sync_node.claim(), sync_node.claim()
    assert leases.set_nominal_matrix_once(sync_node.node, first, (16, 16)) == (16, 16)
    assert leases.set_nominal_matrix_once(sync_node.node, racing, (32, 32)) == (16, 16)
    assert sync_node.claim().nominal_matrix == (16, 16)


@pytest.mark.parametrize("restarts", [1, 2])
def test_a_stop_of_the_node_is_a_break_though_the_sender_goes_on_to_another_series(
    sync_node, stack, restarts
):
    slices = stack()
    sync_node.receive(joined(slices[:3]), quiet=False, ending="open")
    sync_node.restart()
    sync_node.receive(series(series_number=9, SeriesDescription="4CH"), quiet=False)
    for _ in range(restarts - 1):
        sync_node.restart()
    assert (sync_node.run(), held(sync_node)) == ([], {"broke_off"})
    assert len(sync_node.run(joined(slices[3:]))) == 24


def undecodable(images):
    """In a private transfer syntax, whose UID is as long as the one that it replaces."""
    syntax = ExplicitVRLittleEndian.encode()
    return [to_bytes(image).replace(syntax, b"2.25.12345678901234", 1) for image in images]


@pytest.mark.parametrize("comes_first", [False, True])
def test_an_end_slice_that_cannot_be_decoded_holds_its_stack(sync_node, stack, comes_first):
    *slices, last = stack(4)
    for images in [joined(slices), undecodable(last)][:: -1 if comes_first else 1]:
        sync_node.receive(images)
    assert sync_node.run() == []
    assert held(sync_node) in ({"incomplete"}, {"undecodable"})
    assert "cannot be decoded" in next(j.reason for j in sync_node.jobs() if j.state == "held")
    assert (len(sync_node.run(last)), states(sync_node)) == (16, {"delivered"})


@pytest.mark.parametrize(
    ("at", "changes"),
    [
        (2, {}),
        (3, {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}),
        (3, {"ProtocolName": "SAx stress"}),
        (3, {"SeriesDescription": "SAx tagging"}),
    ],
    ids=["a repeat", "another plane", "another protocol", "another technique"],
)
def test_an_undecodable_series_that_is_no_missing_slice_holds_nothing(sync_node, at, changes):
    other = series(4, series_number=2, **changes)[4 * at :][:4]
    assert len(sync_node.run(series(4)[:12] + undecodable(other))) == 12


@pytest.mark.parametrize("way_out", ["the rest", "a release"])
@pytest.mark.parametrize(("lost", "total"), [(2, 3), (0, 3), (0, None)])
def test_a_concatenation_that_lacks_an_end_part_is_held(sync_node, lost, total, way_out):
    parts = [enhanced(series(3)[4 * n :][:4]) for n in range(3)]
    for n, part in enumerate(parts):
        part.ConcatenationUID, part.InConcatenationTotalNumber = "2.25.1", total
        part.InConcatenationNumber, part.ConcatenationFrameOffsetNumber = n + 1, 4 * n
    late = parts.pop(lost)
    assert (sync_node.run(parts), held(sync_node)) == ([], {"parts_promised"})
    assert "2 of its 3 parts" in sync_node.job().reason
    if way_out == "a release":
        actions.release(sync_node.node, 1, "a test")
        assert len(sync_node.run()) == 2
    sync_node.run([late])
    assert (len(sync_node.sent), states(sync_node)) == (3, {"delivered"})
