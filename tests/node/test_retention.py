import os
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from cinesr.node.db.tables import Base
from cinesr.node.delivery import queue as deliveries
from cinesr.node.jobs import actions, retention
from cinesr.node.monitoring import counters
from tests.node.desk import Desk, series

PATIENT = {"PatientName": "Planted^Name", "PatientID": "Planted-1", "AccessionNumber": "Planted-2"}


def test_a_delivered_job_loses_pixels_and_identifiers_but_no_counter_falls(desk):
    desk.run(series(**PATIENT))
    before = counters.read_totals(desk.node)
    desk.let_days_pass(6.9)
    assert len(desk.files()) == 10
    desk.let_days_pass(0.2)
    assert desk.files() == []
    with desk.node.database.read() as transaction:
        rows = [transaction.execute(select(t)).all() for t in Base.metadata.tables.values()]
    assert "Planted" not in str(rows)
    if file := desk.node.database.file:
        assert not any(b"Planted" in path.read_bytes() for path in file.parent.glob("cinesr.db*"))
    assert counters.read_totals(desk.node) == before
    assert before.stages["end_to_end"].buckets[-1][1] == 1


def test_undelivered_jobs_stay(desk):
    desk.receive(series()[1:] + series(seed=1) + series(seed=2))
    desk.compute()
    deliveries.defer(desk.node, deliveries.next_attempt(desk.node, "pacs"), "No.", 0, "failed")
    desk.let_days_pass(1000)
    assert [(job.state, job.purged) for job in desk.jobs()] == [
        ("held", False),
        ("failed", False),
        ("sending", False),
    ]
    assert len(desk.files("*.dcm")) == 23


def test_a_step_of_the_clock_purges_nothing(desk):
    desk.run(series())
    desk.let_days_pass(0)
    desk.step_clock(365 * 86400)
    desk.let_days_pass(0)
    assert not desk.job().purged


def test_a_late_slice_starts_the_count_again(desk):
    desk.run(series()[:4])
    desk.let_days_pass(6)
    desk.run(series()[4:])
    desk.let_days_pass(6)
    assert not desk.job().purged


def test_a_slice_that_races_a_purge_is_never_lost(desk):
    for seed in range(6):
        images = series(seed=seed)
        first = desk.run(images[:4])
        retention.add_uptime(desk.node, 0)
        uptime_s = retention.add_uptime(desk.node, 8 * retention.DAY_S)
        with ThreadPoolExecutor(2) as pool:
            racing = [(desk.receive, images[4:]), (retention.purge, desk.node, uptime_s)]
            for future in [pool.submit(*call) for call in racing[:: 1 if seed % 2 else -1]]:
                future.result()
        late = desk.run()
        assert [one.series_instance_uid for one in late] == [first[0].series_instance_uid] * 4


def test_a_purged_series_that_comes_again_makes_no_duplicate(desk):
    first = desk.run(series())
    desk.let_days_pass(8)
    desk.step_clock(3600)
    assert desk.run(series()) == first


def test_a_series_that_a_restored_database_has_forgotten_makes_no_duplicate(tmp_path):
    sent = []
    for name in ("lost", "restored"):
        time.sleep(len(sent))  # a time of day in the images would now differ
        desk = Desk(data_dir=tmp_path / name)
        sent.append(set(desk.run(series()[:: -1 if sent else 1])))
        desk.node.close()
    assert len(sent[0]) == 8
    assert sent[1] == sent[0]


def test_another_devices_rounding_cannot_reuse_the_uids_of_a_purged_series(desk):
    first = desk.run(series())
    desk.let_days_pass(8)
    assert desk.run(series(), rounding=1) == []
    assert "differs from what was sent" in desk.job(2).reason
    actions.release(desk.node, 2, "a test")
    assert len({one.sop_instance_uid for one in first + desk.run()}) == 16


def test_the_sweep_takes_only_old_files_that_no_row_has_named_twice_running(desk):
    desk.run(series())
    stray, recent = (desk.node.spool.store(".dcm", b"left by a crash") for _ in range(2))
    for file in desk.files():
        if file.name != recent:
            os.utime(file, (0, 0))
    suspects = retention.sweep(desk.node, set())
    assert len(desk.files()) == 12
    retention.sweep(desk.node, suspects)
    assert len(desk.files()) == 11
    assert not desk.node.spool.path(stray).exists()
