from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

from cinesr.node.delivery import queue as deliveries
from cinesr.node.jobs import actions
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import view_slice
from tests.support.synchronous_node import series


def test_a_worker_that_wakes_after_its_lease_has_gone_changes_nothing(sync_node):
    sync_node.receive(series(slices=1))
    stalled = sync_node.claim("stalled")
    leases.reclaim_expired(sync_node.node)
    assert sync_node.claim() is None
    sync_node.step_clock(16)
    leases.reclaim_expired(sync_node.node)
    fresh = sync_node.claim("fresh")

    assert not leases.renew(sync_node.node, stalled)
    leases.fail(sync_node.node, stalled, "too late")
    sync_node.complete(stalled, rounding=1)
    sync_node.complete(fresh)
    sync_node.complete(fresh, rounding=2)
    view = view_slice(sync_node.node, 1, fresh.work.task_id)
    np.testing.assert_array_equal(np.stack(view.result)[:, ::2, ::2], view.source)
    assert len(sync_node.files("*.npy")) == 1


def test_a_renewed_lease_is_kept(sync_node):
    sync_node.receive(series(slices=1))
    lease = sync_node.claim()
    sync_node.step_clock(16)
    assert leases.renew(sync_node.node, lease)
    leases.reclaim_expired(sync_node.node)
    assert sync_node.claim() is None


def test_a_lease_ends_although_the_clock_has_stepped_back(sync_node):
    sync_node.receive(series(slices=1))
    sync_node.claim()
    sync_node.step_clock(-3600)
    leases.reclaim_expired(sync_node.node)
    assert sync_node.claim()


def test_a_slice_that_keeps_killing_its_worker_fails_alone(sync_node):
    sync_node.receive(series() + series(seed=1))
    for _ in range(3):
        assert sync_node.claim("doomed").work.task_id == 1
        leases.reclaim_expired(sync_node.node, dead_worker="doomed")
    assert len(sync_node.run()) == 8
    assert [piece.state for piece in sync_node.detail().slices] == ["failed", "done"]
    assert [job.state for job in sync_node.jobs()] == ["held", "delivered"]
    assert "after 3 tries" in sync_node.job().reason
    actions.retry(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 8


def test_handing_back_costs_no_try(sync_node):
    sync_node.receive(series(slices=1))
    for _ in range(5):
        leases.requeue(sync_node.node, sync_node.claim())
    assert sync_node.detail().slices[0].tries == 0


def test_workers_that_race_never_share_a_slice(sync_node):
    sync_node.receive(series(slices=6) + series(slices=6, seed=1))
    with ThreadPoolExecutor(8) as pool:
        claimed = [lease for lease in pool.map(sync_node.claim, map(str, range(16))) if lease]
    assert sorted(lease.work.task_id for lease in claimed) == list(range(1, 13))


def test_todays_study_goes_before_a_backlog(sync_node):
    sync_node.receive(series(slices=1, seed=1, StudyDate="20190101"))
    sync_node.receive(series(slices=1, seed=2, StudyDate=f"{date.today():%Y%m%d}"))
    sync_node.receive(series(slices=1, seed=3, StudyDate="29990101"))
    claimed = [sync_node.claim() for _ in range(3)]
    assert [lease.work.job_id for lease in claimed] == [2, 3, 1]
    for lease in claimed:
        sync_node.complete(lease)
    assert deliveries.next_attempt(sync_node.node, "pacs").job_id == 2


@pytest.mark.parametrize("step_s", [61, -600, -365 * 86400])
def test_a_retry_comes_due_whichever_way_the_clock_steps(sync_node, step_s):
    sync_node.receive(series(slices=1))
    sync_node.compute()
    deliveries.defer(sync_node.node, deliveries.next_attempt(sync_node.node, "pacs"), "Down.", 60)
    assert deliveries.next_attempt(sync_node.node, "pacs") is None
    sync_node.step_clock(step_s)
    assert len(sync_node.deliver()) == 4
