import random
import shutil

import pytest

from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from tests.support.synchronous_node import series


def test_a_slice_is_computed_while_the_rest_arrives_but_not_sent(sync_node):
    assert sync_node.run(series()[:6], quiet=False) == []
    assert {piece.frames: piece.state for piece in sync_node.detail().slices} == {
        4: "done",
        2: "waiting",
    }
    assert sync_node.run(series()[6:], quiet=False) == []
    assert len(sync_node.run()) == 8
    states = [event.state for event in sync_node.detail().events]
    assert states == ["receiving", "sending", "delivered"]


def test_a_missing_phase_holds_the_whole_series_until_it_comes(sync_node):
    images = series()
    missing = images.pop(5)
    assert sync_node.run(images) == []
    assert sync_node.job().state == "held"
    assert "has 3 of its 4 phases" in sync_node.job().reason
    with pytest.raises(JobError, match="hole"):
        actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run([missing])) == 8


def test_without_a_phase_count_a_slice_waits_for_quiet(sync_node):
    sync_node.receive(series(phases=12, CardiacNumberOfImages=None), quiet=False)
    assert sync_node.claim() is None
    assert len(sync_node.run()) == 24


def test_a_late_slice_joins_the_delivered_series(sync_node):
    first, late = sync_node.run(series()[:4]), sync_node.run(series()[4:])
    assert (len(first), len(late)) == (4, 4)
    assert len({one.series_instance_uid for one in first + late}) == 1
    assert [job.state for job in sync_node.jobs()] == ["delivered"]


def test_a_late_frame_voids_an_unsent_result(sync_node):
    images = series(slices=1, phases=12, CardiacNumberOfImages=None)
    sync_node.receive(images[:11])
    sync_node.compute()
    stale = deliveries.next_attempt(sync_node.node, "pacs")
    [(task_id, _)] = receipts.pending_slices(sync_node.node, stale)
    sync_node.receive(images[11:])
    assert sync_node.files("*.npy") == []
    with pytest.raises(deliveries.Superseded):
        sync_node.deliver_slice(stale, task_id)
    assert len(sync_node.run()) == 12
    assert sync_node.job().generation == 0


def test_a_late_frame_of_a_sent_slice_holds_the_job(sync_node):
    images = series(slices=1, phases=12, CardiacNumberOfImages=None)
    first = sync_node.run(images[:11])
    assert sync_node.run(images[11:]) == []
    assert "already sent" in sync_node.job().reason
    actions.release(sync_node.node, 1, "a test")
    second = sync_node.run()
    assert len(second) == 12
    assert first[0].series_instance_uid != second[0].series_instance_uid


def test_slices_that_the_headers_promise_are_waited_for_until_released(sync_node):
    images = series()
    for image in images:
        image.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x18, "SL", 3)
    assert sync_node.run(images) == []
    assert "2 of the 3 slices" in sync_node.job().reason
    actions.release(sync_node.node, 1, "a test")
    assert len(sync_node.run()) == 8


def test_series_are_routed_by_calling_ae_title(sync_node):
    research = {"name": "research", "address": "R@127.0.0.1:1", "from_ae_titles": ["MR2"]}
    sync_node.restart(destinations=[research])
    sync_node.receive(series(), calling_ae="MR1")
    sync_node.receive(series(seed=1), calling_ae="MR2")
    routes = [[row.destination for row in sync_node.detail(job).deliveries] for job in (1, 2)]
    assert routes == [["pacs"], ["pacs", "research"]]


def test_jobs_follow_a_change_of_destinations(sync_node):
    sync_node.restart(pacs=None)
    sync_node.run(series())
    assert (sync_node.job().state, sync_node.job().reason[:14]) == ("held", "No destination")
    sync_node.restart(pacs="PACS@127.0.0.1:1")
    actions.release(sync_node.node, 1, "a test")
    sync_node.plan()
    assert sync_node.job().state == "sending"
    sync_node.restart(pacs=None)
    assert "no longer in the settings" in sync_node.job().reason


def test_a_job_keeps_the_model_and_settings_that_it_began_with(sync_node, tmp_path):
    other = shutil.copy(find_checkpoint().path, tmp_path / "other.safetensors")
    sync_node.receive(series()[:4])
    sync_node.restart(marker="NEW", sender_models={"MR2": str(other)})
    sync_node.receive(series()[4:], calling_ae="MR2")
    sync_node.receive(series(seed=1), calling_ae="MR2")
    pinned = [(sync_node.detail(job).model, sync_node.detail(job).pins.marker) for job in (1, 2)]
    assert pinned == [("default", "SR"), (str(other), "NEW")]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_and_any_pauses_give_each_image_once(sync_node, seed):
    chance = random.Random(seed)
    images = series(slices=3) + chance.sample(series(slices=3), 4)
    chance.shuffle(images)
    for image in images:
        sync_node.run([image], quiet=chance.random() < 0.5)
    sync_node.run()
    assert sync_node.job().state == "delivered"
    assert len(sync_node.sent) == len({one.sop_instance_uid for _, one in sync_node.sent}) == 12
