import shutil

import numpy as np
import pytest
import torch

import cinesr
from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.jobs import actions
from cinesr.node.tasks.slice_files import view_slice
from cinesr_workers.tasks import Models, process
from tests.support.synchronous_node import SynchronousNode, series


@pytest.fixture
def sync_node(tmp_path):
    return SynchronousNode(data_dir=tmp_path / "data")


@pytest.fixture
def models():
    return Models("default", "cpu")


def work(sync_node, models):
    while lease := sync_node.claim():
        process(sync_node.node, lease, models, lambda frames: None)
    return sync_node.deliver()


def test_a_worker_gives_the_pixels_of_the_python_api(sync_node, models):
    sync_node.receive(series(slices=1))
    work(sync_node, models)
    expected = [image.pixel_array for image in cinesr.enhance(series(slices=1), device="cpu")]
    np.testing.assert_array_equal(view_slice(sync_node.node, 1, 1).result, expected)


def test_a_job_keeps_the_strength_of_denoising_that_it_began_with(sync_node, models):
    sync_node.restart(denoise=0.25)
    sync_node.receive(series()[:4])
    work(sync_node, models)
    sync_node.restart(denoise=0.75)
    sync_node.receive(series()[4:])
    work(sync_node, models)
    expected = [image.pixel_array for image in cinesr.enhance(series(), denoise=0.25, device="cpu")]
    np.testing.assert_array_equal(view_slice(sync_node.node, 1, 2).result, expected[4:])


def test_a_job_whose_weights_are_gone_takes_the_current_ones_unless_some_of_it_was_sent(
    sync_node, models, tmp_path
):
    weights = bytearray(find_checkpoint().path.read_bytes())
    weights[-4] ^= 1
    (old := tmp_path / "old.safetensors").write_bytes(weights)
    sync_node.restart(model=str(old))
    sync_node.run(series()[:4] + series(seed=1)[:4])
    sync_node.receive(series()[4:] + series(seed=1)[4:] + series(slices=1, seed=2))
    shutil.copy(find_checkpoint().path, old)  # an upgrade: the same name, other weights
    sync_node.restart(model="default")
    sync_node.plan()
    assert len(work(sync_node, models)) == 4
    assert ["are gone" in job.reason for job in sync_node.jobs()] == [True, True, False]

    actions.reprocess(sync_node.node, 1, "a test")
    old.write_bytes(weights)
    actions.retry(sync_node.node, 2, "a test")
    sync_node.plan()
    assert len(work(sync_node, models)) == 8 + 4
    pinned = [sync_node.detail(job).pins.weights_sha256 for job in (1, 2, 3)]
    assert pinned[0] == pinned[2] != pinned[1]


@pytest.mark.parametrize(("most_frames", "state"), [(1, "delivered"), (0, "held")])
def test_out_of_memory_is_met_with_smaller_batches(
    sync_node, models, monkeypatch, most_frames, state
):
    forward = models.own.network.forward

    def with_little_memory(frames, *arguments, **options):
        if len(frames) > most_frames:
            raise torch.OutOfMemoryError
        return forward(frames, *arguments, **options)

    monkeypatch.setattr(models.own.network, "forward", with_little_memory)
    sync_node.receive(series(slices=1))
    work(sync_node, models)
    assert sync_node.job().state == state


def test_a_result_that_fails_the_fidelity_check_is_never_sent(sync_node, models, monkeypatch):
    prepare = models.own.network.prepare
    monkeypatch.setattr(models.own.network, "prepare", lambda f, *a: prepare(f.flip(-1), *a))
    sync_node.receive(series(slices=1))
    assert work(sync_node, models) == []
    assert (sync_node.job().state, sync_node.detail().slices[0].state) == ("held", "rejected")
    assert "release" not in sync_node.detail().actions


def test_a_source_that_was_damaged_on_disk_holds_its_job(sync_node, models):
    sync_node.receive(series(slices=1))
    sync_node.files()[0].write_bytes(b"")
    assert work(sync_node, models) == []
    assert "not a DICOM file" in sync_node.job().reason
