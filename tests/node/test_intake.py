import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import uid

from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import to_bytes
from cinesr.node.db.engine import Transaction
from cinesr.node.errors import UnavailableError
from cinesr.node.ingest import intake, register
from cinesr.node.jobs import actions, retention
from cinesr.node.monitoring import counters
from tests.support.peers import wait_until
from tests.support.synchronous_node import series


def counted(sync_node):
    return {k: n for k, n in counters.read_totals(sync_node.node).counters["images"].items() if n}


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_received_bytes_are_kept_unchanged_and_private(sync_node):
    content = to_bytes(series(SOPInstanceUID="../../escape")[0])
    sync_node.receive([content])
    [file] = sync_node.files("*.dcm")
    assert file.read_bytes() == content
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700


def test_a_second_copy_in_another_encoding_makes_no_work(sync_node):
    sync_node.run(series())
    again = series()
    for image in again[:4]:
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    again[4].compress(uid.RLELossless, generate_instance_uid=False)
    assert sync_node.run(again) == []
    assert [job.state for job in sync_node.jobs()] == ["delivered"]
    assert counted(sync_node) == {"stored": 8, "duplicate": 8}
    assert len(sync_node.files("*.dcm")) == 8


def test_corrected_images_are_kept_and_held_until_released_as_a_new_series(sync_node):
    first = sync_node.run(series())
    for _ in range(2):
        assert sync_node.run(series(PatientName="Right^Name")) == []
    assert sync_node.job().state == "held"
    assert "other content" in sync_node.job().reason
    assert len(sync_node.files("*.dcm")) == 16

    actions.release(sync_node.node, 1, "a test")
    second = sync_node.run()
    assert len(second) == 8
    assert not {one.series_instance_uid for one in first} & {o.series_instance_uid for o in second}
    assert (sync_node.job().state, sync_node.job().patient_name) == ("delivered", "Right^Name")
    task = sync_node.detail().slices[0]
    with sync_node.outbox.images(task.id, classic=False) as images:
        assert b"Right^Name" in images[0].path.read_bytes()


def test_two_patients_with_one_series_uid_get_two_jobs_and_two_series(sync_node):
    other = series(seed=1, SeriesInstanceUID=series()[0].SeriesInstanceUID)
    sent = sync_node.run([image for pair in zip(series(), other, strict=True) for image in pair])
    assert [(job.patient_id, job.images) for job in sync_node.jobs()] == [
        ("PHANTOM-0", 8),
        ("PHANTOM-1", 8),
    ]
    assert len({one.series_instance_uid for one in sent}) == 2


def test_the_same_images_under_another_patient_id_hold_both_jobs(sync_node):
    sync_node.receive(series())
    assert sync_node.run(series(PatientID="RIGHT")) == []
    assert [job.state for job in sync_node.jobs()] == ["held", "held"]
    actions.cancel(sync_node.node, 1, "a test")
    actions.release(sync_node.node, 2, "a test")
    assert len(sync_node.run()) == 8
    assert [job.state for job in sync_node.jobs()] == ["skipped", "delivered"]


def test_any_image_that_two_patients_share_holds_both_and_a_decision_stands(sync_node):
    wrong, right = series(slices=3), series(slices=3, PatientID="RIGHT")
    sync_node.receive(wrong[:4] + right[8:], quiet=False)
    assert sync_node.run(right[4:8] + wrong[4:8]) == []
    assert all("another patient" in job.reason for job in sync_node.jobs())
    actions.cancel(sync_node.node, 1, "a test")
    actions.release(sync_node.node, 2, "a test")
    assert len(sync_node.run(right[:4])) == 12


def test_two_patients_without_ids_never_share_a_job(sync_node):
    one, other = (series(PatientID="", PatientName=name) for name in ("One", "Other"))
    sync_node.receive(one[:4] + other[4:])
    assert [(job.patient_name, job.images) for job in sync_node.jobs()] == [
        ("One", 4),
        ("Other", 4),
    ]


def test_a_skipped_series_keeps_no_pixels_and_is_judged_afresh(sync_node):
    sync_node.receive(series(SeriesDescription="4CH cine"))
    assert sync_node.job().state == "skipped"
    assert "long-axis" in sync_node.job().reason
    assert sync_node.files() == []
    sync_node.restart(rules={"views": ["short-axis", "long-axis"]})
    assert len(sync_node.run(series(SeriesDescription="4CH cine"))) == 8


def test_images_dropped_by_a_skip_never_leave_a_silent_hole(sync_node):
    images = series()
    sync_node.restart(rules={"skip_calling_aes": ["ARCHIVE"]})
    sync_node.receive(images[:1], "ARCHIVE")
    assert (sync_node.job().state, sync_node.files()) == ("skipped", [])
    assert sync_node.run(images[1:]) == []
    assert "send the series again" in sync_node.job().reason
    assert len(sync_node.run(images)) == 8


def test_a_capture_filed_in_a_cine_does_not_spoil_it(sync_node):
    capture = series(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")[0]
    assert len(sync_node.run([capture, *series()])) == 8
    assert len(sync_node.files("*.dcm")) == 8


def test_a_nearly_full_disk_refuses_and_keeps_nothing(sync_node):
    sync_node.restart(min_free_mb=10**9)
    with pytest.raises(UnavailableError, match="min_free_mb"):
        sync_node.receive(series())
    assert (sync_node.files(), sync_node.jobs()) == ([], [])


def test_senders_that_race_with_the_same_images_store_each_once(sync_node):
    contents = [to_bytes(image) for image in series() + series(seed=1)] * 3
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda c: sync_node.intake.admit(read_header(c), c, "A"), sorted(contents)))
    assert counted(sync_node) == {"stored": 16, "duplicate": 32}
    assert len(sync_node.files()) == 16
    assert len(sync_node.run()) == 16


@pytest.mark.parametrize("quiet", [False, True])
def test_a_sender_that_the_rules_leave_out_cannot_spoil_anothers_series(sync_node, quiet):
    sync_node.restart(rules={"skip_calling_aes": ["ARCHIVE"]})
    for calling_ae in ("ARCHIVE", "SCANNER", "ARCHIVE"):
        sync_node.receive(series(), calling_ae, quiet)
    assert len(sync_node.run()) == 8


def acknowledge(sync_node, images):
    for content in map(to_bytes, images):
        sync_node.intake.admit(read_header(content), content, "SCANNER")


def acknowledge_together(sync_node, images):
    """From a thread for each image, all but the first arriving during its commit.

    Returns what each sender was told, and how many commits were begun.
    """

    def write():
        commits.append(None)
        if len(commits) == 1:
            wait_until(
                lambda: len(sync_node.intake._waiting) == len(images) - 1, "the other senders"
            )
        return real_write()

    commits, real_write = [], sync_node.node.database.write
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(images)) as pool:
        patch.setattr(sync_node.node.database, "write", write)
        answers = [pool.submit(acknowledge, sync_node, images[:1])]
        wait_until(lambda: commits, "the first commit")
        answers += [pool.submit(acknowledge, sync_node, [image]) for image in images[1:]]
        return [answer.exception() for answer in answers], len(commits)


def test_each_image_has_its_row_and_its_file_when_it_is_acknowledged(sync_node):
    for number, image in enumerate(series(), 1):
        acknowledge(sync_node, [image])
        assert (counted(sync_node), len(sync_node.files("*.dcm"))) == ({"stored": number}, number)


def test_images_that_arrive_during_a_commit_share_the_next(sync_node):
    assert acknowledge_together(sync_node, series()) == ([None] * 8, 2)
    assert len(sync_node.run()) == 8


def test_a_failed_commit_acknowledges_nothing_and_keeps_nothing(sync_node, monkeypatch):
    def locked(transaction, arrival):
        raise UnavailableError("locked")

    with monkeypatch.context() as patch:
        patch.setattr(intake, "register_instance", locked)
        errors, _ = acknowledge_together(sync_node, series())
    assert [type(error) for error in errors] == [UnavailableError] * 8
    assert (sync_node.files(), sync_node.jobs()) == ([], [])
    assert len(sync_node.run(series())) == 8


def test_a_commit_whose_answer_is_lost_keeps_the_file_that_its_row_names(sync_node, monkeypatch):
    def finish_unheard(transaction):
        finish(transaction)
        raise UnavailableError("the connection was lost")

    finish = Transaction.finish
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", finish_unheard)
        with pytest.raises(UnavailableError):
            acknowledge(sync_node, series()[:1])
    assert len(sync_node.run(series())) == 8
    assert counted(sync_node) == {"stored": 8, "duplicate": 1}


def test_an_image_that_meets_a_fault_fails_no_other_in_its_commit(sync_node, monkeypatch):
    def enter(transaction, arrival):
        assert arrival.header.sop_instance_uid != images[3].SOPInstanceUID
        return register.register_instance(transaction, arrival)

    images = series()
    monkeypatch.setattr(intake, "register_instance", enter)
    errors, _ = acknowledge_together(sync_node, images)
    assert [number for number, error in enumerate(errors) if error] == [3]
    assert (counted(sync_node), len(sync_node.files())) == ({"stored": 7}, 7)


def test_copies_that_share_a_commit_are_still_compared(sync_node):
    images = series() + series()[:4] + series(PatientName="Right^Name")[4:]
    assert not any(acknowledge_together(sync_node, images)[0])
    assert sync_node.run() == []
    assert counted(sync_node) == {"stored": 8, "duplicate": 4, "conflict": 4}
    assert len(sync_node.files("*.dcm")) == 12


def test_an_unreadable_earlier_copy_stops_no_other_series(sync_node):
    acknowledge(sync_node, series()[:1])
    [file] = sync_node.files()
    file.unlink()
    file.symlink_to(file)
    acknowledge(sync_node, series())
    sync_node.receive(series(seed=1))
    assert [job.state for job in sync_node.jobs()] == ["held", "processing"]
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 16


def test_no_sender_waits_while_anothers_copies_are_compared(sync_node, monkeypatch):
    def slow(*_):
        comparing.set()
        return others_done.wait(60)

    comparing, others_done = threading.Event(), threading.Event()
    sync_node.receive(series())
    sync_node.restart()
    monkeypatch.setattr(intake, "have_same_content", slow)
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(acknowledge, sync_node, series()[:1])
        assert comparing.wait(60)
        assert len(sync_node.run(series(seed=1))) == 16
        others_done.set()
        again.result()
    assert counted(sync_node) == {"stored": 16, "duplicate": 1}


def test_stray_files_neither_stop_a_start_nor_outlive_retention(sync_node):
    sync_node.receive(series())
    first = sync_node.files()[0]
    for name in ("notes.new", f"._{first.name}", "a.b.c.new", "cut-short.part"):
        first.with_name(name).write_bytes(first.read_bytes())
    first.with_name("link").symlink_to("nowhere")
    for file in sync_node.files():
        os.utime(file, (0, 0), follow_symlinks=False)
    sync_node.restart()
    assert sync_node.files("*.part") == []
    retention.remove_orphan_files(
        sync_node.node, retention.remove_orphan_files(sync_node.node, set())
    )
    assert sorted(file.suffix for file in sync_node.files()) == [".dcm"] * 8 + [".marker"]
    assert len(sync_node.run()) == 8
