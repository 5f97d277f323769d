"""Shadow results and a backlog: neither goes out unless a person sends it."""

import pytest

from cinesr.node import open_node
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from cinesr.node.monitoring import health
from cinesr.node.monitoring.counters import read_totals
from cinesr.node.settings import Settings
from tests.support.synchronous_node import series

PACS = "PACS@127.0.0.1:1"
WORKSTATION = {"name": "workstation", "address": "W@127.0.0.1:1"}
BEFORE_GOING_LIVE = [{"shadow": True}, {"shadow": True, "pacs": None}, {"pacs": None}]
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def slice_series(number):
    """Of a stack of three that has a series for each slice."""
    return series(slices=3, series_number=number + 1)[4 * number :][:4]


def go_live(sync_node):
    sync_node.restart(shadow=False, pacs=PACS)


def states(sync_node):
    return [
        "shadow" if job.shadow and job.state == "skipped" else job.state for job in sync_node.jobs()
    ]


@pytest.mark.parametrize("pacs", [PACS, None])
def test_a_shadow_result_is_made_waits_for_nobody_and_is_purged(sync_node, pacs):
    sync_node.restart(shadow=True, pacs=pacs)
    assert sync_node.run(series()) == []
    sync_node.run(series(series_number=2, SeriesDescription="4CH"))
    assert states(sync_node) == ["shadow", "skipped"]
    assert (sync_node.job().slices_done, sync_node.detail().holds) == (2, [])
    assert not any(health.backlog(sync_node.node).jobs.values())
    assert not any(destination.pending for destination in health.destinations(sync_node.node))
    counted = read_totals(sync_node.node).counters["series"]
    assert counted == {"shadow": 1, "skipped": 1, "delivered": 0, "held": 0, "failed": 0}
    sync_node.let_days_pass(6)
    assert sync_node.files("*.npy")
    sync_node.let_days_pass(2)
    assert (sync_node.files(), sync_node.job().patient_id, states(sync_node)[0]) == (
        [],
        "",
        "shadow",
    )


@on_sqlite
@pytest.mark.parametrize("before", BEFORE_GOING_LIVE, ids=str)
@pytest.mark.parametrize("reached", ["stored", "planned", "computed"])
def test_only_later_studies_go_out_wherever_the_restart_finds_an_earlier_one(
    sync_node, before, reached
):
    sync_node.restart(**before)
    if reached == "stored":
        sync_node.plan = lambda quiet: sync_node.notes.flush()
    sync_node.receive(series())
    vars(sync_node).pop("plan", None)
    if reached == "computed":
        sync_node.compute()
    for _ in range(2):
        go_live(sync_node)
        assert sync_node.run() == []
    assert sync_node.run(series()) == [], "a repeat is not a person's decision"
    assert len(sync_node.run(series(seed=1))) == 8
    assert states(sync_node) == ["shadow" if before.get("shadow") else "held", "delivered"]


@pytest.mark.parametrize("before", BEFORE_GOING_LIVE[1:], ids=str)
def test_a_stack_that_straddles_going_live_stays_and_goes_as_one(sync_node, before):
    sync_node.restart(**before)
    sync_node.run(slice_series(0))
    go_live(sync_node)
    assert sync_node.run(slice_series(1) + slice_series(2)) == []
    send = actions.resend if before.get("shadow") else actions.release
    send(sync_node.node, 2, "Ann")
    assert len(sync_node.run()) == 12
    assert states(sync_node) == ["delivered"] * 3
    assert not any(job.shadow for job in sync_node.jobs())


def test_a_backlog_is_held_and_kept_until_it_is_released(sync_node):
    sync_node.restart(pacs=None)
    sync_node.run(series())
    assert "release" not in sync_node.detail().actions
    go_live(sync_node)
    sync_node.let_days_pass(100)
    [hold] = sync_node.detail().holds
    assert (hold.kind, hold.releasable) == ("backlog", True)
    assert health.backlog(sync_node.node).jobs["held"] == 1
    actions.release(sync_node.node, 1, "Ann")
    go_live(sync_node)
    assert len(sync_node.run()) == 8


@on_sqlite
def test_a_destination_for_one_more_sender_gets_none_of_its_backlog(sync_node):
    sync_node.restart(pacs=None, destinations=[WORKSTATION | {"from_ae_titles": ["MR1"]}])
    sync_node.run(series(), calling_ae="MR2")
    sync_node.run(series(seed=1), calling_ae="MR1")
    sync_node.restart(destinations=[WORKSTATION])
    sync_node.deliver("workstation")
    assert states(sync_node) == ["held", "delivered"]


@on_sqlite
@pytest.mark.parametrize("before", BEFORE_GOING_LIVE, ids=str)
def test_no_other_action_sends_it(sync_node, before):
    sync_node.restart(**before)
    sync_node.run(slice_series(0) + slice_series(1), ending="abort")
    assert states(sync_node) == ["held", "held"], "a hole shows in shadow as it would live"
    actions.cancel(sync_node.node, 2, "Ann")
    actions.retry(sync_node.node, 2, "Ann")
    sync_node.run()
    actions.release(sync_node.node, 1, "Ann")
    go_live(sync_node)
    assert sync_node.run() == []
    actions.reprocess(sync_node.node, 1, "Ann")
    assert sync_node.run() == []
    assert states(sync_node) == ["shadow" if before.get("shadow") else "held"] * 2


@on_sqlite
def test_a_shadow_result_sent_to_one_destination_goes_to_no_other(sync_node):
    sync_node.restart(shadow=True, destinations=[WORKSTATION])
    sync_node.run(slice_series(0) + slice_series(1))
    with pytest.raises(JobError, match="no such destination"):
        actions.resend(sync_node.node, 1, "Ann", "elsewhere")
    actions.resend(sync_node.node, 1, "Ann", "workstation")
    sync_node.restart()
    go_live(sync_node)
    assert (sync_node.run(), len(sync_node.deliver("workstation"))) == ([], 8)


@on_sqlite
def test_sending_needs_a_destination_which_a_command_without_settings_leaves_to_the_node(
    sync_node, location
):
    sync_node.restart(shadow=True, pacs=None)
    sync_node.run(series())
    with pytest.raises(JobError, match="no destination is set"):
        actions.resend(sync_node.node, 1, "Ann")
    go_live(sync_node)
    actions.resend(command := open_node(Settings(**location)), 1, "Ann")
    command.close()
    assert len(sync_node.run()) == 8


@on_sqlite
def test_going_back_to_shadow_sends_nothing_and_loses_nothing_that_was_owed(sync_node):
    sync_node.run(series(seed=1)[:4])
    sync_node.run(series(seed=2))
    sync_node.receive(series(seed=3))
    sync_node.restart(shadow=True)
    actions.reprocess(sync_node.node, 2, "Ann")
    assert sync_node.run(series(seed=1)[4:]) == []
    assert states(sync_node) == ["shadow", "shadow", "held"]
    go_live(sync_node)
    assert sync_node.run() == []
    actions.resend(sync_node.node, 2, "Ann")
    assert {one.series_instance_uid for one in sync_node.run()} == {
        sync_node.detail(2).sent[1].series_instance_uid
    }
    sync_node.let_days_pass(100)
    actions.release(sync_node.node, 3, "Ann")
    assert len(sync_node.run()) == 8


@pytest.mark.parametrize(
    ("stop", "undo"), [(actions.cancel, actions.retry), (actions.withdraw, actions.release)]
)
def test_taking_back_in_shadow_what_was_stopped_while_live_sends_nothing(sync_node, stop, undo):
    sync_node.receive(series())
    sync_node.compute()
    stop(sync_node.node, 1, "Ann")
    sync_node.restart(shadow=True)
    undo(sync_node.node, 1, "Ann")
    assert sync_node.run() == []
    assert [hold.kind for hold in sync_node.detail().holds] == ["backlog"]
    actions.release(sync_node.node, 1, "Ann")
    assert len(sync_node.run()) == 8


@on_sqlite
def test_a_destination_added_in_shadow_gets_nothing_that_was_delivered_while_live(sync_node):
    sync_node.run(series())
    actions.withdraw(sync_node.node, 1, "Ann")
    sync_node.restart(shadow=True, destinations=[WORKSTATION])
    actions.release(sync_node.node, 1, "Ann")
    assert sync_node.run() == sync_node.deliver("workstation") == []


@on_sqlite
@pytest.mark.parametrize("pacs", [None, PACS])
def test_a_second_sender_takes_no_destination_from_a_series(sync_node, pacs):
    sync_node.restart(pacs=pacs, destinations=[WORKSTATION | {"from_ae_titles": ["MR1"]}])
    sync_node.receive(series()[:3], "MR1", quiet=False)
    sync_node.run(series(), calling_ae="PACS")
    assert (len(sync_node.deliver("workstation")), states(sync_node)) == (8, ["delivered"])


@on_sqlite
def test_a_backlog_can_be_released_once_a_sender_with_a_destination_repeats_it(sync_node):
    sync_node.restart(pacs=None, destinations=[WORKSTATION | {"from_ae_titles": ["MR1"]}])
    sync_node.run(series(), calling_ae="PACS")
    sync_node.run(series(), calling_ae="MR1")
    actions.release(sync_node.node, 1, "Ann")
    sync_node.run()
    assert len(sync_node.deliver("workstation")) == 8


@on_sqlite
def test_a_sender_that_the_rules_leave_out_gives_way_whatever_its_destinations(sync_node):
    only_its = WORKSTATION | {"from_ae_titles": ["MR1"]}
    sync_node.restart(destinations=[only_its], rules={"skip_calling_aes": ["MR1"]})
    sync_node.receive(series(), "MR1")
    assert len(sync_node.run(series(), calling_ae="PACS")) == 8
