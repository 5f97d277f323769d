from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

from cinesr.node.delivery import queue as deliveries
from cinesr.node.jobs import actions
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import view_slice
from tests.node.desk import series


def test_a_worker_that_wakes_after_its_lease_has_gone_changes_nothing(desk):
    desk.receive(series(slices=1))
    stalled = desk.claim("stalled")
    leases.reap(desk.node)
    assert desk.claim() is None
    desk.step_clock(16)
    leases.reap(desk.node)
    fresh = desk.claim("fresh")

    assert not leases.renew(desk.node, stalled)
    leases.fail(desk.node, stalled, "too late")
    desk.complete(stalled, rounding=1)
    desk.complete(fresh)
    desk.complete(fresh, rounding=2)
    view = view_slice(desk.node, 1, fresh.work.task_id)
    np.testing.assert_array_equal(np.stack(view.result)[:, ::2, ::2], view.source)
    assert len(desk.files("*.npy")) == 1


def test_a_renewed_lease_is_kept(desk):
    desk.receive(series(slices=1))
    lease = desk.claim()
    desk.step_clock(16)
    assert leases.renew(desk.node, lease)
    leases.reap(desk.node)
    assert desk.claim() is None


def test_a_lease_ends_although_the_clock_has_stepped_back(desk):
    desk.receive(series(slices=1))
    desk.claim()
    desk.step_clock(-3600)
    leases.reap(desk.node)
    assert desk.claim()


def test_a_slice_that_keeps_killing_its_worker_fails_alone(desk):
    desk.receive(series() + series(seed=1))
    for _ in range(3):
        assert desk.claim("doomed").work.task_id == 1
        leases.reap(desk.node, dead_worker="doomed")
    assert len(desk.run()) == 8
    assert [piece.state for piece in desk.detail().slices] == ["failed", "done"]
    assert [job.state for job in desk.jobs()] == ["held", "delivered"]
    assert "after 3 tries" in desk.job().reason
    actions.retry(desk.node, 1, "a test")
    assert len(desk.run()) == 8


def test_handing_back_costs_no_try(desk):
    desk.receive(series(slices=1))
    for _ in range(5):
        leases.hand_back(desk.node, desk.claim())
    assert desk.detail().slices[0].tries == 0


def test_workers_that_race_never_share_a_slice(desk):
    desk.receive(series(slices=6) + series(slices=6, seed=1))
    with ThreadPoolExecutor(8) as pool:
        claimed = [lease for lease in pool.map(desk.claim, map(str, range(16))) if lease]
    assert sorted(lease.work.task_id for lease in claimed) == list(range(1, 13))


def test_todays_study_goes_before_a_backlog(desk):
    desk.receive(series(slices=1, seed=1, StudyDate="20190101"))
    desk.receive(series(slices=1, seed=2, StudyDate=f"{date.today():%Y%m%d}"))
    desk.receive(series(slices=1, seed=3, StudyDate="29990101"))
    claimed = [desk.claim() for _ in range(3)]
    assert [lease.work.job_id for lease in claimed] == [2, 3, 1]
    for lease in claimed:
        desk.complete(lease)
    assert deliveries.next_attempt(desk.node, "pacs").job_id == 2


@pytest.mark.parametrize("step_s", [61, -600, -365 * 86400])
def test_a_retry_comes_due_whichever_way_the_clock_steps(desk, step_s):
    desk.receive(series(slices=1))
    desk.compute()
    deliveries.defer(desk.node, deliveries.next_attempt(desk.node, "pacs"), "Down.", 60)
    assert deliveries.next_attempt(desk.node, "pacs") is None
    desk.step_clock(step_s)
    assert len(desk.deliver()) == 4
