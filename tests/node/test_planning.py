import random
import shutil

import pytest

from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.delivery import queue as deliveries
from cinesr.node.delivery import receipts
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from tests.node.desk import series


def test_a_slice_is_computed_while_the_rest_arrives_but_not_sent(desk):
    assert desk.run(series()[:6], quiet=False) == []
    assert {piece.frames: piece.state for piece in desk.detail().slices} == {
        4: "done",
        2: "waiting",
    }
    assert desk.run(series()[6:], quiet=False) == []
    assert len(desk.run()) == 8
    states = [event.state for event in desk.detail().events]
    assert states == ["receiving", "sending", "delivered"]


def test_a_missing_phase_holds_the_whole_series_until_it_comes(desk):
    images = series()
    missing = images.pop(5)
    assert desk.run(images) == []
    assert desk.job().state == "held"
    assert "has 3 of its 4 phases" in desk.job().reason
    with pytest.raises(JobError, match="hole"):
        actions.release(desk.node, 1, "a test")
    assert len(desk.run([missing])) == 8


def test_without_a_phase_count_a_slice_waits_for_quiet(desk):
    desk.receive(series(phases=12, CardiacNumberOfImages=None), quiet=False)
    assert desk.claim() is None
    assert len(desk.run()) == 24


def test_a_late_slice_joins_the_delivered_series(desk):
    first, late = desk.run(series()[:4]), desk.run(series()[4:])
    assert (len(first), len(late)) == (4, 4)
    assert len({one.series_instance_uid for one in first + late}) == 1
    assert [job.state for job in desk.jobs()] == ["delivered"]


def test_a_late_frame_voids_an_unsent_result(desk):
    images = series(slices=1, phases=12, CardiacNumberOfImages=None)
    desk.receive(images[:11])
    desk.compute()
    stale = deliveries.next_attempt(desk.node, "pacs")
    [(task_id, _)] = receipts.pending_slices(desk.node, stale)
    desk.receive(images[11:])
    assert desk.files("*.npy") == []
    with pytest.raises(deliveries.Superseded):
        desk.deliver_slice(stale, task_id)
    assert len(desk.run()) == 12
    assert desk.job().generation == 0


def test_a_late_frame_of_a_sent_slice_holds_the_job(desk):
    images = series(slices=1, phases=12, CardiacNumberOfImages=None)
    first = desk.run(images[:11])
    assert desk.run(images[11:]) == []
    assert "already sent" in desk.job().reason
    actions.release(desk.node, 1, "a test")
    second = desk.run()
    assert len(second) == 12
    assert first[0].series_instance_uid != second[0].series_instance_uid


def test_slices_that_the_headers_promise_are_waited_for_until_released(desk):
    images = series()
    for image in images:
        image.private_block(0x2001, "Philips Imaging DD 001", create=True).add_new(0x18, "SL", 3)
    assert desk.run(images) == []
    assert "2 of the 3 slices" in desk.job().reason
    actions.release(desk.node, 1, "a test")
    assert len(desk.run()) == 8


def test_series_are_routed_by_calling_ae_title(desk):
    research = {"name": "research", "address": "R@127.0.0.1:1", "from_ae_titles": ["MR2"]}
    desk.restart(destinations=[research])
    desk.receive(series(), calling_ae="MR1")
    desk.receive(series(seed=1), calling_ae="MR2")
    routes = [[row.destination for row in desk.detail(job).deliveries] for job in (1, 2)]
    assert routes == [["pacs"], ["pacs", "research"]]


def test_jobs_follow_a_change_of_destinations(desk):
    desk.restart(pacs=None)
    desk.run(series())
    assert (desk.job().state, desk.job().reason[:14]) == ("held", "No destination")
    desk.restart(pacs="PACS@127.0.0.1:1")
    actions.release(desk.node, 1, "a test")
    desk.plan()
    assert desk.job().state == "sending"
    desk.restart(pacs=None)
    assert "no longer in the settings" in desk.job().reason


def test_a_job_keeps_the_model_and_settings_that_it_began_with(desk, tmp_path):
    other = shutil.copy(find_checkpoint().path, tmp_path / "other.safetensors")
    desk.receive(series()[:4])
    desk.restart(marker="NEW", sender_models={"MR2": str(other)})
    desk.receive(series()[4:], calling_ae="MR2")
    desk.receive(series(seed=1), calling_ae="MR2")
    pinned = [(desk.detail(job).model, desk.detail(job).pins.marker) for job in (1, 2)]
    assert pinned == [("default", "SR"), (str(other), "NEW")]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_and_any_pauses_give_each_image_once(desk, seed):
    chance = random.Random(seed)
    images = series(slices=3) + chance.sample(series(slices=3), 4)
    chance.shuffle(images)
    for image in images:
        desk.run([image], quiet=chance.random() < 0.5)
    desk.run()
    assert desk.job().state == "delivered"
    assert len(desk.sent) == len({one.sop_instance_uid for _, one in desk.sent}) == 12
