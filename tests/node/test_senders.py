"""A stack goes to the destinations of every sender that brought any of it."""

import pytest

from tests.node.test_stacks import joined, states
from tests.support.synchronous_node import series

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def taking(name, *calling_aes):
    return {"name": name, "address": "W@127.0.0.1:1", "from_ae_titles": calling_aes}


@pytest.mark.parametrize("first_is_delivered", [False, True])
@pytest.mark.parametrize("order", [("PACS", "MR1"), ("MR1", "PACS")])
def test_a_series_that_two_senders_bring_goes_to_the_destinations_of_both(
    sync_node, order, first_is_delivered
):
    sync_node.restart(destinations=[taking("of-MR1", "MR1"), taking("of-PACS", "PACS")])
    sync_node.receive(series(), order[0], quiet=first_is_delivered)
    if first_is_delivered:
        sync_node.run()
        sync_node.deliver(f"of-{order[0]}")
    sync_node.receive(series(), order[1], quiet=False)
    sync_node.restart()
    sync_node.run()
    for name in ("of-MR1", "of-PACS"):
        sync_node.deliver(name)
    assert sorted(name for name, _ in sync_node.sent) == sorted(["pacs", "of-MR1", "of-PACS"] * 8)
    assert states(sync_node) == {"delivered"}


@pytest.mark.parametrize("pacs", [None, "PACS@127.0.0.1:1"])
@pytest.mark.parametrize("from_pacs", [(2,), (4, 5)])
def test_slices_that_another_sender_fills_in_go_with_their_stack(sync_node, stack, pacs, from_pacs):
    sync_node.restart(pacs=pacs, destinations=[taking("of-MR1", "MR1")])
    slices = stack()
    sync_node.run(joined(s for n, s in enumerate(slices) if n not in from_pacs), calling_ae="MR1")
    sync_node.run(joined(slices[n] for n in from_pacs), calling_ae="PACS")
    assert (len(sync_node.deliver("of-MR1")), states(sync_node)) == (24, {"delivered"})


def test_a_sender_that_brings_the_last_slice_gets_the_whole_stack(sync_node, stack):
    sync_node.restart(destinations=[taking("of-MR1", "MR1")])
    *slices, last = stack(3)
    sync_node.run(joined(slices), calling_ae="PACS")
    sync_node.run(last, calling_ae="MR1")
    assert len(sync_node.deliver("of-MR1")) == 12


def test_a_destination_that_is_added_mid_stack_gets_the_whole_stack(sync_node, stack):
    *slices, last = stack(3)
    sync_node.run(joined(slices))
    sync_node.restart(destinations=[taking("new")])
    assert sync_node.run(joined(slices), calling_ae="PACS") == sync_node.deliver("new") == []
    sync_node.run(last)
    assert len(sync_node.deliver("new")) == 12


def test_a_sender_that_the_rules_leave_out_adds_no_destination(sync_node):
    sync_node.restart(destinations=[taking("of-MR1", "MR1")], rules={"skip_calling_aes": ["MR1"]})
    for calling_ae in ("MR1", "PACS", "MR1"):
        sync_node.run(series(), calling_ae=calling_ae)
    assert (len(sync_node.sent), sync_node.deliver("of-MR1")) == (8, [])
