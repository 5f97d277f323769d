import os
import time
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import select

from cinesr.node.db.tables import Base
from cinesr.node.delivery import queue as deliveries
from cinesr.node.jobs import actions, retention
from cinesr.node.monitoring import counters
from tests.support.synchronous_node import SynchronousNode, series

PATIENT = {"PatientName": "Planted^Name", "PatientID": "Planted-1", "AccessionNumber": "Planted-2"}


def test_a_delivered_job_loses_pixels_and_identifiers_but_no_counter_falls(sync_node):
    sync_node.run(series(**PATIENT))
    before = counters.read_totals(sync_node.node)
    sync_node.let_days_pass(6.9)
    assert len(sync_node.files()) == 11  # images, results and the restore marker
    sync_node.let_days_pass(0.2)
    assert sync_node.files() == []
    with sync_node.node.database.read() as transaction:
        rows = [transaction.execute(select(t)).all() for t in Base.metadata.tables.values()]
    assert "Planted" not in str(rows)
    if file := sync_node.node.database.file:
        assert not any(b"Planted" in path.read_bytes() for path in file.parent.glob("cinesr.db*"))
    assert counters.read_totals(sync_node.node) == before
    assert before.stages["end_to_end"].buckets[-1][1] == 1


def test_undelivered_jobs_stay(sync_node):
    sync_node.receive(series()[1:] + series(seed=1) + series(seed=2))
    sync_node.compute()
    deliveries.defer(
        sync_node.node, deliveries.next_attempt(sync_node.node, "pacs"), "No.", 0, "failed"
    )
    sync_node.let_days_pass(1000)
    assert [(job.state, job.purged) for job in sync_node.jobs()] == [
        ("held", False),
        ("failed", False),
        ("sending", False),
    ]
    assert len(sync_node.files("*.dcm")) == 23


def test_a_step_of_the_clock_purges_nothing(sync_node):
    sync_node.run(series())
    sync_node.let_days_pass(0)
    sync_node.step_clock(365 * 86400)
    sync_node.let_days_pass(0)
    assert not sync_node.job().purged


def test_a_late_slice_starts_the_count_again(sync_node):
    sync_node.run(series()[:4])
    sync_node.let_days_pass(6)
    sync_node.run(series()[4:])
    sync_node.let_days_pass(6)
    assert not sync_node.job().purged


def test_a_slice_that_races_a_purge_is_never_lost(sync_node):
    for seed in range(6):
        images = series(seed=seed)
        first = sync_node.run(images[:4])
        retention.add_uptime(sync_node.node, 0)
        uptime_s = retention.add_uptime(sync_node.node, 8 * retention.DAY_S)
        with ThreadPoolExecutor(2) as pool:
            racing = [(sync_node.receive, images[4:]), (retention.purge, sync_node.node, uptime_s)]
            for future in [pool.submit(*call) for call in racing[:: 1 if seed % 2 else -1]]:
                future.result()
        late = sync_node.run()
        assert [one.series_instance_uid for one in late] == [first[0].series_instance_uid] * 4


def test_a_purged_series_that_comes_again_makes_no_duplicate(sync_node):
    first = sync_node.run(series())
    sync_node.let_days_pass(8)
    sync_node.step_clock(3600)
    assert sync_node.run(series()) == first


def test_a_series_that_a_restored_database_has_forgotten_makes_no_duplicate(tmp_path):
    sent = []
    for name in ("lost", "restored"):
        time.sleep(len(sent))  # a time of day in the images would now differ
        sync_node = SynchronousNode(data_dir=tmp_path / name)
        sent.append(set(sync_node.run(series()[:: -1 if sent else 1])))
        sync_node.node.close()
    assert len(sent[0]) == 8
    assert sent[1] == sent[0]


def test_another_devices_rounding_cannot_reuse_the_uids_of_a_purged_series(sync_node):
    first = sync_node.run(series())
    sync_node.let_days_pass(8)
    assert sync_node.run(series(), rounding=1) == []
    assert "differs from what was sent" in sync_node.job(2).reason
    actions.release(sync_node.node, 2, "a test")
    assert len({one.sop_instance_uid for one in first + sync_node.run()}) == 16


def test_the_sweep_takes_only_old_files_that_no_row_has_named_twice_running(sync_node):
    sync_node.run(series())
    stray, recent = (sync_node.node.spool.store(".dcm", b"left by a crash") for _ in range(2))
    for file in sync_node.files():
        if file.name != recent:
            os.utime(file, (0, 0))
    suspects = retention.remove_orphan_files(sync_node.node, set())
    assert len(sync_node.files()) == 13
    retention.remove_orphan_files(sync_node.node, suspects)
    assert len(sync_node.files()) == 12
    assert not sync_node.node.spool.path(stray).exists()
