import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import uid

from cinesr.dicom.instance import to_bytes
from cinesr.dicom.reading import read_header
from cinesr.node.db.engine import Transaction
from cinesr.node.errors import UnavailableError
from cinesr.node.ingest import intake, register
from cinesr.node.jobs import actions, retention
from cinesr.node.monitoring import counters
from tests.node.desk import series
from tests.peers import wait_until


def counted(desk):
    return {k: n for k, n in counters.read_totals(desk.node).counters["images"].items() if n}


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_received_bytes_are_kept_unchanged_and_private(desk):
    content = to_bytes(series(SOPInstanceUID="../../escape")[0])
    desk.receive([content])
    [file] = desk.files()
    assert file.read_bytes() == content
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert stat.S_IMODE(file.parent.stat().st_mode) == 0o700


def test_a_second_copy_in_another_encoding_makes_no_work(desk):
    desk.run(series())
    again = series()
    for image in again[:4]:
        image.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    again[4].compress(uid.RLELossless, generate_instance_uid=False)
    assert desk.run(again) == []
    assert [job.state for job in desk.jobs()] == ["delivered"]
    assert counted(desk) == {"stored": 8, "duplicate": 8}
    assert len(desk.files("*.dcm")) == 8


def test_corrected_images_are_kept_and_held_until_released_as_a_new_series(desk):
    first = desk.run(series())
    for _ in range(2):
        assert desk.run(series(PatientName="Right^Name")) == []
    assert desk.job().state == "held"
    assert "other content" in desk.job().reason
    assert len(desk.files("*.dcm")) == 16

    actions.release(desk.node, 1, "a test")
    second = desk.run()
    assert len(second) == 8
    assert not {one.series_instance_uid for one in first} & {o.series_instance_uid for o in second}
    assert (desk.job().state, desk.job().patient_name) == ("delivered", "Right^Name")
    task = desk.detail().slices[0]
    with desk.outbox.images(task.id, classic=False) as images:
        assert b"Right^Name" in images[0].path.read_bytes()


def test_two_patients_with_one_series_uid_get_two_jobs_and_two_series(desk):
    other = series(seed=1, SeriesInstanceUID=series()[0].SeriesInstanceUID)
    sent = desk.run([image for pair in zip(series(), other, strict=True) for image in pair])
    assert [(job.patient_id, job.images) for job in desk.jobs()] == [
        ("PHANTOM-0", 8),
        ("PHANTOM-1", 8),
    ]
    assert len({one.series_instance_uid for one in sent}) == 2


def test_the_same_images_under_another_patient_id_hold_both_jobs(desk):
    desk.receive(series())
    assert desk.run(series(PatientID="RIGHT")) == []
    assert [job.state for job in desk.jobs()] == ["held", "held"]
    actions.cancel(desk.node, 1, "a test")
    actions.release(desk.node, 2, "a test")
    assert len(desk.run()) == 8
    assert [job.state for job in desk.jobs()] == ["skipped", "delivered"]


def test_any_image_that_two_patients_share_holds_both_and_a_decision_stands(desk):
    wrong, right = series(slices=3), series(slices=3, PatientID="RIGHT")
    desk.receive(wrong[:4] + right[8:], quiet=False)
    assert desk.run(right[4:8] + wrong[4:8]) == []
    assert all("another patient" in job.reason for job in desk.jobs())
    actions.cancel(desk.node, 1, "a test")
    actions.release(desk.node, 2, "a test")
    assert len(desk.run(right[:4])) == 12


def test_two_patients_without_ids_never_share_a_job(desk):
    one, other = (series(PatientID="", PatientName=name) for name in ("One", "Other"))
    desk.receive(one[:4] + other[4:])
    assert [(job.patient_name, job.images) for job in desk.jobs()] == [("One", 4), ("Other", 4)]


def test_a_skipped_series_keeps_no_pixels_and_is_judged_afresh(desk):
    desk.receive(series(SeriesDescription="4CH cine"))
    assert desk.job().state == "skipped"
    assert "long-axis" in desk.job().reason
    assert desk.files() == []
    desk.restart(rules={"views": ["short-axis", "long-axis"]})
    assert len(desk.run(series(SeriesDescription="4CH cine"))) == 8


def test_images_dropped_by_a_skip_never_leave_a_silent_hole(desk):
    images = series()
    desk.restart(rules={"skip_calling_aes": ["ARCHIVE"]})
    desk.receive(images[:1], "ARCHIVE")
    assert (desk.job().state, desk.files()) == ("skipped", [])
    assert desk.run(images[1:]) == []
    assert "send the series again" in desk.job().reason
    assert len(desk.run(images)) == 8


def test_a_capture_filed_in_a_cine_does_not_spoil_it(desk):
    capture = series(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")[0]
    assert len(desk.run([capture, *series()])) == 8
    assert len(desk.files("*.dcm")) == 8


def test_a_nearly_full_disk_refuses_and_keeps_nothing(desk):
    desk.restart(min_free_mb=10**9)
    with pytest.raises(UnavailableError, match="min_free_mb"):
        desk.receive(series())
    assert (desk.files(), desk.jobs()) == ([], [])


def test_senders_that_race_with_the_same_images_store_each_once(desk):
    contents = [to_bytes(image) for image in series() + series(seed=1)] * 3
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda c: desk.intake.admit(read_header(c), c, "A"), sorted(contents)))
    assert counted(desk) == {"stored": 16, "duplicate": 32}
    assert len(desk.files()) == 16
    assert len(desk.run()) == 16


@pytest.mark.parametrize("quiet", [False, True])
def test_a_sender_that_the_rules_leave_out_cannot_spoil_anothers_series(desk, quiet):
    desk.restart(rules={"skip_calling_aes": ["ARCHIVE"]})
    for calling_ae in ("ARCHIVE", "SCANNER", "ARCHIVE"):
        desk.receive(series(), calling_ae, quiet)
    assert len(desk.run()) == 8


def acknowledge(desk, images):
    for content in map(to_bytes, images):
        desk.intake.admit(read_header(content), content, "SCANNER")


def acknowledge_together(desk, images):
    """From a thread for each image, all but the first arriving during its commit.

    Returns what each sender was told, and how many commits were begun.
    """

    def write():
        commits.append(None)
        if len(commits) == 1:
            wait_until(lambda: len(desk.intake._waiting) == len(images) - 1, "the other senders")
        return real_write()

    commits, real_write = [], desk.node.database.write
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(images)) as pool:
        patch.setattr(desk.node.database, "write", write)
        answers = [pool.submit(acknowledge, desk, images[:1])]
        wait_until(lambda: commits, "the first commit")
        answers += [pool.submit(acknowledge, desk, [image]) for image in images[1:]]
        return [answer.exception() for answer in answers], len(commits)


def test_each_image_has_its_row_and_its_file_when_it_is_acknowledged(desk):
    for number, image in enumerate(series(), 1):
        acknowledge(desk, [image])
        assert (counted(desk), len(desk.files("*.dcm"))) == ({"stored": number}, number)


def test_images_that_arrive_during_a_commit_share_the_next(desk):
    assert acknowledge_together(desk, series()) == ([None] * 8, 2)
    assert len(desk.run()) == 8


def test_a_failed_commit_acknowledges_nothing_and_keeps_nothing(desk, monkeypatch):
    def locked(transaction, arrival):
        raise UnavailableError("locked")

    with monkeypatch.context() as patch:
        patch.setattr(intake, "enter", locked)
        errors, _ = acknowledge_together(desk, series())
    assert [type(error) for error in errors] == [UnavailableError] * 8
    assert (desk.files(), desk.jobs()) == ([], [])
    assert len(desk.run(series())) == 8


def test_a_commit_whose_answer_is_lost_keeps_the_file_that_its_row_names(desk, monkeypatch):
    def finish_unheard(transaction):
        finish(transaction)
        raise UnavailableError("the connection was lost")

    finish = Transaction.finish
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "finish", finish_unheard)
        with pytest.raises(UnavailableError):
            acknowledge(desk, series()[:1])
    assert len(desk.run(series())) == 8
    assert counted(desk) == {"stored": 8, "duplicate": 1}


def test_an_image_that_meets_a_fault_fails_no_other_in_its_commit(desk, monkeypatch):
    def enter(transaction, arrival):
        assert arrival.header.sop_instance_uid != images[3].SOPInstanceUID
        return register.enter(transaction, arrival)

    images = series()
    monkeypatch.setattr(intake, "enter", enter)
    errors, _ = acknowledge_together(desk, images)
    assert [number for number, error in enumerate(errors) if error] == [3]
    assert (counted(desk), len(desk.files())) == ({"stored": 7}, 7)


def test_copies_that_share_a_commit_are_still_compared(desk):
    images = series() + series()[:4] + series(PatientName="Right^Name")[4:]
    assert not any(acknowledge_together(desk, images)[0])
    assert desk.run() == []
    assert counted(desk) == {"stored": 8, "duplicate": 4, "conflict": 4}
    assert len(desk.files("*.dcm")) == 12


def test_an_unreadable_earlier_copy_stops_no_other_series(desk):
    acknowledge(desk, series()[:1])
    [file] = desk.files()
    file.unlink()
    file.symlink_to(file)
    acknowledge(desk, series())
    desk.receive(series(seed=1))
    assert [job.state for job in desk.jobs()] == ["held", "processing"]
    actions.release(desk.node, 1, "a test")
    assert len(desk.run()) == 16


def test_no_sender_waits_while_anothers_copies_are_compared(desk, monkeypatch):
    def slow(*_):
        comparing.set()
        return others_done.wait(60)

    comparing, others_done = threading.Event(), threading.Event()
    desk.receive(series())
    desk.restart()
    monkeypatch.setattr(intake, "is_same", slow)
    with ThreadPoolExecutor(1) as pool:
        again = pool.submit(acknowledge, desk, series()[:1])
        assert comparing.wait(60)
        assert len(desk.run(series(seed=1))) == 16
        others_done.set()
        again.result()
    assert counted(desk) == {"stored": 16, "duplicate": 1}


def test_stray_files_neither_stop_a_start_nor_outlive_retention(desk):
    desk.receive(series())
    first = desk.files()[0]
    for name in ("notes.new", f"._{first.name}", "a.b.c.new", "cut-short.part"):
        first.with_name(name).write_bytes(first.read_bytes())
    first.with_name("link").symlink_to("nowhere")
    for file in desk.files():
        os.utime(file, (0, 0), follow_symlinks=False)
    desk.restart()
    assert desk.files("*.part") == []
    retention.sweep(desk.node, retention.sweep(desk.node, set()))
    assert len(desk.files()) == 8
    assert len(desk.run()) == 8
