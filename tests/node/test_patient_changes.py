"""A stack whose patient ID changes part-way goes out under neither patient."""

import pytest

from cinesr.node.jobs import actions
from cinesr.node.jobs.states import Action
from cinesr.node.studies.actions import act
from cinesr.node.studies.detail import show_study
from tests.node.test_stacks import held, joined, states
from tests.support.synchronous_node import series
from tests.support.variants import changed

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def test_it_is_held_with_its_cause_until_it_is_whole_under_one_patient(sync_node, stack):
    right, wrong = stack(4), stack(4, PatientID="B")
    assert sync_node.run(joined(right[:2] + wrong[2:])) == []
    assert (states(sync_node), held(sync_node)) == ({"held"}, {"patient_changed"})
    assert all("patient ID changes part-way" in job.reason for job in sync_node.jobs())
    for study_id in (1, 2):
        shown = show_study(sync_node.node, study_id)
        assert shown.study.verdict == "check patient"
        assert "patient ID changes part-way" in shown.study.stacks[0].reason
        assert [other.differences for other in shown.related] == [["patient_id"]]

    assert sync_node.run(joined(right)) == []
    act(sync_node.node, 1, Action.RELEASE, "a test")
    act(sync_node.node, 2, Action.WITHDRAW, "a test")
    assert len(sync_node.run()) == 16


@on_sqlite
def test_slices_that_have_gone_are_flagged_and_a_release_stands_for_later_ones(sync_node, stack):
    first, rest = stack(3)[0], stack(3, PatientID="B")[1:]
    assert [len(sync_node.run(images)) for images in (first, rest[0])] == [4, 0]
    assert states(sync_node) == {"held"}
    actions.release(sync_node.node, 2, "a test")
    assert (len(sync_node.run(rest[1])), sync_node.job(1).state) == (8, "held")


@on_sqlite
@pytest.mark.parametrize(
    ("positions", "changes"),
    [(0, {}), (2, {"FrameOfReferenceUID": "1.2.3"}), (2, {"ProtocolName": "SAx stress"})],
)
def test_patients_that_only_share_a_study_uid_are_not_held(sync_node, positions, changes):
    ours = series(slices=4)
    same = {name: getattr(ours[0], name) for name in ("StudyInstanceUID", "FrameOfReferenceUID")}
    theirs = changed(series(slices=4, seed=1), **same | changes)[4 * positions :][:8]
    assert theirs[0].PatientID != ours[0].PatientID
    assert len(sync_node.run(ours[:8] + theirs)) == 16
