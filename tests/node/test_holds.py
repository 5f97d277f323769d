"""Holds stand beside each other, and a derived series has one patient and a UID one content."""

import json

import pydicom
import pytest
from typer.testing import CliRunner

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from cinesr.node.jobs.holds import POLICIES, HoldKind
from cinesr_cli.main import app
from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed

CORRECTED = {"PatientName": "Right^Name", "PatientBirthDate": "19700101", "AccessionNumber": "A2"}


def kinds(sync_node, job_id=1):
    return [hold.kind for hold in sync_node.detail(job_id).holds]


def derived(sync_node, job_id=1):
    datasets = []
    for task in sync_node.detail(job_id).slices:
        with sync_node.outbox.images(task.id, classic=False) as images:
            datasets += [pydicom.dcmread(image.path) for image in images]
    return datasets


def test_every_hole_and_every_kind_has_a_rule():
    assert sorted([*HoldKind, *DefectKind]) == sorted(POLICIES)


@pytest.mark.parametrize(
    ("third", "expected"),
    [
        ({"InstitutionName": "Elsewhere"}, ["other_patient"]),
        (CORRECTED, ["other_patient", "changed_copy"]),
    ],
)
def test_a_later_copy_leaves_a_wrong_patient_hold_standing(sync_node, third, expected):
    assert sync_node.run(series() + series(PatientID="B") + series(PatientID="B", **third)) == []
    assert (kinds(sync_node, 1), kinds(sync_node, 2)) == (["other_patient"], expected)
    assert all("another patient" in job.reason for job in sync_node.jobs())
    assert sync_node.detail(2).holds[0].other_job_id == 1


def test_a_release_lifts_only_the_holds_that_were_shown(sync_node):
    sync_node.receive(series() + series(PatientID="B"))
    shown = [hold.id for hold in sync_node.detail(2).holds]
    sync_node.receive(series(PatientID="B", **CORRECTED))
    assert [hold.id for hold in actions.release(sync_node.node, 2, "a test", shown)] == shown
    assert (sync_node.run(), kinds(sync_node, 1), kinds(sync_node, 2)) == (
        [],
        ["other_patient"],
        ["changed_copy"],
    )
    with pytest.raises(JobError, match="no such hold"):
        actions.release(sync_node.node, 2, "a test", shown)
    assert kinds(sync_node, 2) == ["changed_copy"]


def test_the_release_command_says_what_it_would_lift_and_what_it_lifted(tmp_path):
    def release(*options):
        command = ["jobs", "release", "2", *options, "--data-dir", str(tmp_path)]
        return CliRunner().invoke(app, command, catch_exceptions=False).output

    sync_node = SynchronousNode(data_dir=tmp_path)
    sync_node.receive(series() + series(PatientID="B") + series(PatientID="B", **CORRECTED))
    first, second = sync_node.detail(2).holds
    assert release("--dry-run").count("Would lift hold") == 2
    assert f"Lifted hold {second.id}: {second.reason}" in release("--hold", str(second.id))
    assert [hold["id"] for hold in json.loads(release("--json"))["lifted"]] == [first.id]


def test_a_release_leaves_a_cancellation_and_a_retry_a_withdrawal(sync_node):
    sync_node.receive(series())
    actions.cancel(sync_node.node, 1, "a test")
    actions.withdraw(sync_node.node, 1, "a test")
    with pytest.raises(JobError):
        actions.retry(sync_node.node, 1, "a test")
    actions.release(sync_node.node, 1, "a test")
    assert (sync_node.run(), kinds(sync_node)) == ([], ["cancelled"])
    actions.retry(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 8


def test_a_series_whose_patient_data_changes_half_way_goes_out_under_one_identity(sync_node):
    images = series(slices=3)
    assert sync_node.run(images[:7] + changed(images[7:], **CORRECTED)) == []
    assert kinds(sync_node) == ["two_identities"]
    with pytest.raises(JobError):
        actions.release(sync_node.node, 1, "a test")
    sync_node.receive(series(slices=3, **CORRECTED))
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 12
    described = {(str(one.PatientName), one.SeriesDescription) for one in derived(sync_node)}
    assert described == {("Right^Name", "SR SAx cine phantom")}  # no first version ever left


@pytest.mark.parametrize(
    "touched",
    [
        {"StudyDescription": "MR HEART"},
        {"IssuerOfPatientID": "HOSPITAL"},
        {"PatientName": "ANN^^^"},
    ],
)
def test_a_copy_that_a_pacs_has_touched_is_the_same_image(sync_node, touched):
    def copy(**changes):
        return changed(series(slices=3, PatientName="ANN"), **changes)

    sync_node.receive(copy()[:6], "SCANNER", quiet=False)
    assert len(sync_node.run(copy(**touched), calling_ae="PACS")) == 12
    assert sync_node.run(copy()) == []
    assert [(job.state, job.generation) for job in sync_node.jobs()] == [("delivered", 0)]


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "change",
    [
        {"PatientBirthDate": "19700101"},
        {"PatientSex": "F"},
        {"AccessionNumber": "A2"},
        {"PixelSpacing": [9, 9]},
        {"SliceThickness": 6},
        {"TriggerTime": 12},
        {"RescaleSlope": 2},
        {"PixelData": bytes(32 * 32 * 2)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_identity_geometry_timing_and_pixels_are_a_difference(sync_node, change):
    sync_node.receive(series(slices=1) + series(slices=1, **change)[:1])
    assert kinds(sync_node) == ["changed_copy"]


def test_a_request_overrides_the_sites_rules_and_a_refusal_changes_nothing(sync_node):
    first = sync_node.run(series())
    sync_node.restart(rules={"max_study_age_days": 30, "views": ["long-axis"]})
    actions.reprocess(sync_node.node, 1, "a test")
    second = sync_node.run()
    actions.resend(sync_node.node, 1, "a test")
    assert len(second) == len(first)
    assert sync_node.run() == second
    assert sync_node.run(series(seed=1)) == []
    before = sync_node.detail(2)
    with pytest.raises(JobError, match="needs a job that has its images"):
        actions.reprocess(sync_node.node, 2, "a test")
    assert sync_node.detail(2) == before


@pytest.mark.parametrize(
    ("changes", "rounding"),
    [({"PatientName": "Right^Name"}, 0), ({"StudyDescription": "MR HEART"}, 0), ({}, 1)],
    ids=["corrected", "touched", "another processor"],
)
def test_a_node_that_knows_nothing_of_another_shares_no_uid_with_other_content(
    tmp_path, changes, rounding
):
    """As after a restore. Only the last slice differs, and still the series is another."""
    one, other = (
        SynchronousNode(data_dir=tmp_path / "one"),
        SynchronousNode(data_dir=tmp_path / "other"),
    )
    first = one.run(series())
    images = series(**changes) if "PatientName" in changes else series()[:4] + series(**changes)[4:]
    other.receive(images)
    other.complete(other.claim())
    second = other.run(rounding=rounding)
    assert len(first) == len(second) == 8
    for uid in ("sop_instance_uid", "series_instance_uid"):
        assert not {getattr(i, uid) for i in first} & {getattr(i, uid) for i in second}


def test_a_late_slice_under_another_name_never_joins_a_purged_series(sync_node):
    first = sync_node.run(series()[:4])
    sync_node.let_days_pass(8)
    late = sync_node.run(series(**CORRECTED)[4:])
    assert len({one.series_instance_uid for one in first + late}) == 2


def test_a_series_whose_patient_id_changes_between_two_slices_goes_out_under_neither(sync_node):
    assert sync_node.run(series(slices=4)[:8] + series(slices=4, PatientID="B")[8:]) == []
    assert (kinds(sync_node, 1), kinds(sync_node, 2)) == (["patient_changed"],) * 2


def test_two_whole_series_that_an_anonymiser_gave_the_same_uids_are_not_held(sync_node):
    uids = {name: getattr(series()[0], name) for name in ("StudyInstanceUID", "SeriesInstanceUID")}
    assert len(sync_node.run(series() + series(seed=1, **uids))) == 16


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize("names", ["ABA", "ABCB", "ABB"])
def test_a_release_uses_the_copies_that_came_last(sync_node, names):
    for name in names:
        sync_node.receive(series(slices=1, PatientName=name))
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 4
    assert {str(one.PatientName) for one in derived(sync_node)} == {names[-1]}
