"""Shadow results and a backlog: neither goes out unless a person sends it."""

import pytest

from cinesr.node import open_node
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from cinesr.node.monitoring import health
from cinesr.node.monitoring.counters import read_totals
from cinesr.node.settings import Settings
from tests.node.desk import series

PACS = "PACS@127.0.0.1:1"
WORKSTATION = {"name": "workstation", "address": "W@127.0.0.1:1"}
BEFORE_GOING_LIVE = [{"shadow": True}, {"shadow": True, "pacs": None}, {"pacs": None}]
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def slice_series(number):
    """Of a stack of three that has a series for each slice."""
    return series(slices=3, series_number=number + 1)[4 * number :][:4]


def go_live(desk):
    desk.restart(shadow=False, pacs=PACS)


def states(desk):
    return ["shadow" if job.shadow and job.state == "skipped" else job.state for job in desk.jobs()]


@pytest.mark.parametrize("pacs", [PACS, None])
def test_a_shadow_result_is_made_waits_for_nobody_and_is_purged(desk, pacs):
    desk.restart(shadow=True, pacs=pacs)
    assert desk.run(series()) == []
    desk.run(series(series_number=2, SeriesDescription="4CH"))
    assert states(desk) == ["shadow", "skipped"]
    assert (desk.job().slices_done, desk.detail().holds) == (2, [])
    assert not any(health.backlog(desk.node).jobs.values())
    assert not any(destination.pending for destination in health.destinations(desk.node))
    counted = read_totals(desk.node).counters["series"]
    assert counted == {"shadow": 1, "skipped": 1, "delivered": 0, "held": 0, "failed": 0}
    desk.let_days_pass(6)
    assert desk.files("*.npy")
    desk.let_days_pass(2)
    assert (desk.files(), desk.job().patient_id, states(desk)[0]) == ([], "", "shadow")


@on_sqlite
@pytest.mark.parametrize("before", BEFORE_GOING_LIVE, ids=str)
@pytest.mark.parametrize("reached", ["stored", "planned", "computed"])
def test_only_later_studies_go_out_wherever_the_restart_finds_an_earlier_one(desk, before, reached):
    desk.restart(**before)
    if reached == "stored":
        desk.plan = lambda quiet: desk.notes.flush()
    desk.receive(series())
    vars(desk).pop("plan", None)
    if reached == "computed":
        desk.compute()
    for _ in range(2):
        go_live(desk)
        assert desk.run() == []
    assert desk.run(series()) == [], "a repeat is not a person's decision"
    assert len(desk.run(series(seed=1))) == 8
    assert states(desk) == ["shadow" if before.get("shadow") else "held", "delivered"]


@pytest.mark.parametrize("before", BEFORE_GOING_LIVE[1:], ids=str)
def test_a_stack_that_straddles_going_live_stays_and_goes_as_one(desk, before):
    desk.restart(**before)
    desk.run(slice_series(0))
    go_live(desk)
    assert desk.run(slice_series(1) + slice_series(2)) == []
    send = actions.resend if before.get("shadow") else actions.release
    send(desk.node, 2, "Ann")
    assert len(desk.run()) == 12
    assert states(desk) == ["delivered"] * 3
    assert not any(job.shadow for job in desk.jobs())


def test_a_backlog_is_held_and_kept_until_it_is_released(desk):
    desk.restart(pacs=None)
    desk.run(series())
    assert "release" not in desk.detail().actions
    go_live(desk)
    desk.let_days_pass(100)
    [hold] = desk.detail().holds
    assert (hold.kind, hold.releasable) == ("backlog", True)
    assert health.backlog(desk.node).jobs["held"] == 1
    actions.release(desk.node, 1, "Ann")
    go_live(desk)
    assert len(desk.run()) == 8


@on_sqlite
def test_a_destination_for_one_more_sender_gets_none_of_its_backlog(desk):
    desk.restart(pacs=None, destinations=[WORKSTATION | {"from_ae_titles": ["MR1"]}])
    desk.run(series(), calling_ae="MR2")
    desk.run(series(seed=1), calling_ae="MR1")
    desk.restart(destinations=[WORKSTATION])
    desk.deliver("workstation")
    assert states(desk) == ["held", "delivered"]


@on_sqlite
@pytest.mark.parametrize("before", BEFORE_GOING_LIVE, ids=str)
def test_no_other_action_sends_it(desk, before):
    desk.restart(**before)
    desk.run(slice_series(0) + slice_series(1), ending="abort")
    assert states(desk) == ["held", "held"], "a hole shows in shadow as it would live"
    actions.cancel(desk.node, 2, "Ann")
    actions.retry(desk.node, 2, "Ann")
    desk.run()
    actions.release(desk.node, 1, "Ann")
    go_live(desk)
    assert desk.run() == []
    actions.reprocess(desk.node, 1, "Ann")
    assert desk.run() == []
    assert states(desk) == ["shadow" if before.get("shadow") else "held"] * 2


@on_sqlite
def test_a_shadow_result_sent_to_one_destination_goes_to_no_other(desk):
    desk.restart(shadow=True, destinations=[WORKSTATION])
    desk.run(slice_series(0) + slice_series(1))
    with pytest.raises(JobError, match="no such destination"):
        actions.resend(desk.node, 1, "Ann", "elsewhere")
    actions.resend(desk.node, 1, "Ann", "workstation")
    desk.restart()
    go_live(desk)
    assert (desk.run(), len(desk.deliver("workstation"))) == ([], 8)


@on_sqlite
def test_sending_needs_a_destination_which_a_command_without_settings_leaves_to_the_node(
    desk, location
):
    desk.restart(shadow=True, pacs=None)
    desk.run(series())
    with pytest.raises(JobError, match="no destination is set"):
        actions.resend(desk.node, 1, "Ann")
    go_live(desk)
    actions.resend(command := open_node(Settings(**location)), 1, "Ann")
    command.close()
    assert len(desk.run()) == 8


@on_sqlite
def test_going_back_to_shadow_sends_nothing_and_loses_nothing_that_was_owed(desk):
    desk.run(series(seed=1)[:4])
    desk.run(series(seed=2))
    desk.receive(series(seed=3))
    desk.restart(shadow=True)
    actions.reprocess(desk.node, 2, "Ann")
    assert desk.run(series(seed=1)[4:]) == []
    assert states(desk) == ["shadow", "shadow", "held"]
    go_live(desk)
    assert desk.run() == []
    actions.resend(desk.node, 2, "Ann")
    assert {one.series_instance_uid for one in desk.run()} == {
        desk.detail(2).sent[1].series_instance_uid
    }
    desk.let_days_pass(100)
    actions.release(desk.node, 3, "Ann")
    assert len(desk.run()) == 8


@pytest.mark.parametrize(
    ("stop", "undo"), [(actions.cancel, actions.retry), (actions.withdraw, actions.release)]
)
def test_taking_back_in_shadow_what_was_stopped_while_live_sends_nothing(desk, stop, undo):
    desk.receive(series())
    desk.compute()
    stop(desk.node, 1, "Ann")
    desk.restart(shadow=True)
    undo(desk.node, 1, "Ann")
    assert desk.run() == []
    assert [hold.kind for hold in desk.detail().holds] == ["backlog"]
    actions.release(desk.node, 1, "Ann")
    assert len(desk.run()) == 8


@on_sqlite
def test_a_destination_added_in_shadow_gets_nothing_that_was_delivered_while_live(desk):
    desk.run(series())
    actions.withdraw(desk.node, 1, "Ann")
    desk.restart(shadow=True, destinations=[WORKSTATION])
    actions.release(desk.node, 1, "Ann")
    assert desk.run() == desk.deliver("workstation") == []
