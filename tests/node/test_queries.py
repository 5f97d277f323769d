from datetime import date, timedelta

import pytest

from cinesr.node.errors import JobError
from cinesr.node.jobs import queries
from cinesr.node.monitoring import health
from tests.support.synchronous_node import series


def test_jobs_are_found_by_search_state_and_day_and_paged(sync_node):
    sync_node.run(series(seed=1))
    sync_node.step_clock(3 * 86400)
    sync_node.receive(series(seed=2)[1:] + series(seed=3))

    def found(**filters):
        return [job.id for job in queries.list_jobs(sync_node.node, **filters).jobs]

    assert found() == [3, 2, 1]
    assert found(search=" acc-2 ") == found(search="PHANTOM-2") == found(state="held") == [2]
    assert found(search=series(seed=3)[0].StudyInstanceUID, state="processing") == [3]
    assert found(search="%") == found(search="' OR 1=1 --\0") == []
    assert found(until=date.today() - timedelta(2)) == [1]
    assert found(since=date.today() - timedelta(1), until=date.max) == [3, 2]
    assert queries.list_jobs(sync_node.node, limit=2).next_offset == 2
    assert queries.list_jobs(sync_node.node, limit=2, offset=2).next_offset is None
    with pytest.raises(JobError, match="one of receiving"):
        found(state="lost")

    backlog = health.backlog(sync_node.node)
    assert (backlog.jobs["held"], backlog.jobs["processing"], backlog.slices_queued) == (1, 1, 3)
    assert health.why_not_ready(sync_node.node) == ["No worker is running."]
