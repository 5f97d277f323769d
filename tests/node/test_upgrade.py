"""What release 0.1.0 stored opens whole. `released/make.py` says what is in it."""

import json
import shutil
import tarfile
from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, text

from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.headers.header import Header
from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.db.tables import Base
from cinesr.node.errors import UnavailableError
from cinesr.node.jobs import actions, queries
from tests.support.synchronous_node import SynchronousNode, series


@pytest.fixture
def stored(location, tmp_path):
    """Puts the old data at `location`, and returns the folder of what is known about it."""
    url = location["database_url"]
    with tarfile.open(Path(__file__).with_name("released") / "data.tar.xz") as archive:
        archive.extractall(tmp_path / "archive", filter="data")
    folder = tmp_path / "archive" / ("postgresql" if url else "sqlite")
    shutil.move(folder / "data", location["data_dir"])
    if url:
        with psycopg.connect(url.replace("+psycopg", "")) as connection:
            connection.execute((folder / "dump.sql").read_text())
    return folder


@pytest.fixture
def upgraded(location, stored):
    sync_node = SynchronousNode(**location)
    yield sync_node, json.loads((stored / "facts.json").read_text())
    sync_node.node.close()


def engine_of(location):
    return create_engine(location["database_url"] or f"sqlite:///{location['data_dir']}/cinesr.db")


def kinds(sync_node, job_id):
    return [hold.kind for hold in sync_node.detail(job_id).holds]


def sent_of(sync_node, job_id):
    return {uid for sent in sync_node.detail(job_id).sent for uid in sent.stored}


def test_a_stored_header_or_slice_keeps_every_value_under_its_key(stored, location):
    engine = engine_of(location)
    columns = {Header: "header FROM instances", Slice: "slice FROM tasks WHERE slice != ''"}
    with engine.connect() as connection:
        rows = [(kind, connection.scalar(text(f"SELECT {columns[kind]}"))) for kind in columns]
    engine.dispose()
    for kind, stored_json in rows:
        old, new = json.loads(stored_json), json.loads(kind.from_json(stored_json).to_json())
        assert old.pop("frames")[0].items() <= new["frames"][0].items()
        assert old.items() <= new.items()


def test_every_job_opens_as_it_was_and_goes_on(upgraded, stored):
    sync_node, facts = upgraded
    jobs = facts["jobs"]
    with sync_node.node.database.read() as transaction:
        context = MigrationContext.configure(transaction.connection(), opts={"compare_type": True})
        assert compare_metadata(context, Base.metadata) == []
    for job in sync_node.jobs():
        state, *rest = facts["states"][str(job.id)]
        assert [job.patient_id, job.images] == rest
        assert job.state == state or state not in ("delivered", "skipped")
    assert len({sync_node.job(jobs[f"slice {n}"]).stack_id for n in range(3)}) == 1
    assert [job.id for job in queries.list_jobs(sync_node.node, search="ACC-2").jobs] == [2]

    sent = sync_node.run()
    assert len(sent) == 4 + 8 + 8
    expected = {
        "withdrawn": ["withdrawn"],
        "incomplete": ["incomplete"],
        "promised": ["slices_promised"],
        "wrong patient": ["other_patient"],
        "right patient": ["other_patient", "changed_copy"],  # the second had replaced the first
        "broke off": ["broke_off"],
        "cancelled": ["cancelled"],
        "skipped": ["not_chosen"],
        "arriving": ["broke_off"],  # the node was killed under its sender
    }
    assert {
        name: kinds(sync_node, job) for name, job in jobs.items() if kinds(sync_node, job)
    } == expected
    assert {sync_node.job(job).state for name, job in jobs.items() if name not in expected} == {
        "delivered"
    }
    assert sync_node.job(jobs["withdrawn"]).reason == "Withdrawn by Ann."
    [half_sent] = sync_node.detail(jobs["half sent"]).sent
    assert len(half_sent.stored) == 8
    assert (sync_node.job(jobs["arriving"]).images, sync_node.files("*.new")) == (8, [])

    sync_node.receive([(stored / "missing.dcm").read_bytes()])
    actions.retry(sync_node.node, jobs["cancelled"], "a test")
    released = "promised", "right patient", "broke off", "arriving"
    for name in released:
        actions.release(sync_node.node, jobs[name], "a test")
    assert len(sync_node.run()) == 6 * 8
    assert sync_node.job(jobs["right patient"]).patient_name == "Right^Name"

    assert sync_node.run(series(seed=6, series_number=2)) == []
    late = sync_node.jobs()[-1]
    assert late.study_id == sync_node.job(jobs["withdrawn"]).study_id
    assert kinds(sync_node, late.id) == ["study_withdrawn"]


@pytest.mark.parametrize("ever_had_one", [True, False])
def test_what_waited_for_a_destination_stays_until_it_is_released(location, stored, ever_had_one):
    """Release 0.1.0 gave such a job no delivery."""
    jobs = json.loads((stored / "facts.json").read_text())["jobs"]
    waiting = [jobs["undelivered"], jobs["unsharpened"]]
    which = f"job_id IN {tuple(waiting)}" if ever_had_one else "true"
    engine = engine_of(location)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"DELETE FROM deliveries WHERE {which}")
    engine.dispose()
    sync_node = SynchronousNode(**location)
    assert len(sync_node.run()) == 4 * ever_had_one  # the rest of the one that was half sent
    assert [kinds(sync_node, job) for job in waiting] == [["backlog"]] * 2
    assert ("backlog" in kinds(sync_node, jobs["arriving"])) != ever_had_one
    actions.release(sync_node.node, waiting[0], "a test")
    assert len(sync_node.run()) == 8
    sync_node.node.close()


def test_a_resend_gives_the_same_bytes_and_what_was_not_sent_takes_the_current_weights(
    upgraded, tmp_path
):
    sync_node, facts = upgraded
    jobs = facts["jobs"]
    other = shutil.copy(next(Path(__file__).parents[2].glob("model_zoo/k-srnet-4x*")), tmp_path)
    sync_node.restart(model=str(other))
    sync_node.run()
    for name in ("undelivered", "unsharpened"):
        detail = sync_node.detail(jobs[name])
        assert detail.pins.weights_sha256 == find_checkpoint(other).sha256
        assert (detail.job.state, detail.job.generation) == ("delivered", 0)

    for name in ("delivered", "enhanced", "released", "slice 1"):
        before = sent_of(sync_node, jobs[name])
        actions.resend(sync_node.node, jobs[name], "a test")
        again = {one.sop_instance_uid: one.digest for one in sync_node.run()}
        assert again == {uid: digest for uid, digest in facts["sent"] if uid in before} != {}

    # A repeat from the scanner is compared with headers that the old release wrote.
    spooled = [file.read_bytes() for file in sync_node.files("*.dcm")]
    assert sync_node.run([content for content in spooled if b"PHANTOM-2 " in content]) == []
    assert sync_node.job(jobs["delivered"]).state == "delivered"


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_new_file_that_is_cut_short_is_dropped_and_one_that_is_unreadable_stops_the_start(
    location, stored
):
    files = sorted(location["data_dir"].rglob("*.new"), key=lambda file: file.stat().st_mtime)
    assert len(files) == 7
    *_, unreadable, torn = files
    torn.write_bytes(torn.read_bytes()[:-512] + bytes(512))
    unreadable.rename(aside := stored / "aside")
    unreadable.mkdir()  # permissions would not stop root
    with pytest.raises(UnavailableError, match=f"{unreadable.name}.*send its study again"):
        SynchronousNode(**location)
    unreadable.rmdir()
    aside.rename(unreadable)
    sync_node = SynchronousNode(**location)
    sync_node.plan()
    assert (sync_node.jobs()[-1].images, sync_node.files("*.new")) == (7, [])
    assert "has 3 of its 4 phases" in sync_node.jobs()[-1].reason
    sync_node.node.close()
