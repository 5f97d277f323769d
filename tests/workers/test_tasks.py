import shutil

import numpy as np
import pytest
import torch

import cinesr
from cinesr.models.checkpoint import find_checkpoint
from cinesr.node.jobs import actions
from cinesr.node.tasks.slice_files import view_slice
from cinesr_workers.tasks import Models, process
from tests.node.desk import Desk, series


@pytest.fixture
def desk(tmp_path):
    return Desk(data_dir=tmp_path / "data")


@pytest.fixture
def models():
    return Models("default", "cpu")


def work(desk, models):
    while lease := desk.claim():
        process(desk.node, lease, models, lambda frames: None)
    return desk.deliver()


def test_a_worker_gives_the_pixels_of_the_python_api(desk, models):
    desk.receive(series(slices=1))
    work(desk, models)
    expected = [image.pixel_array for image in cinesr.enhance(series(slices=1), device="cpu")]
    np.testing.assert_array_equal(view_slice(desk.node, 1, 1).result, expected)


def test_a_job_keeps_the_strength_of_denoising_that_it_began_with(desk, models):
    desk.restart(denoise=0.25)
    desk.receive(series()[:4])
    work(desk, models)
    desk.restart(denoise=0.75)
    desk.receive(series()[4:])
    work(desk, models)
    expected = [image.pixel_array for image in cinesr.enhance(series(), denoise=0.25, device="cpu")]
    np.testing.assert_array_equal(view_slice(desk.node, 1, 2).result, expected[4:])


def test_a_job_whose_weights_are_gone_takes_the_current_ones_unless_some_of_it_was_sent(
    desk, models, tmp_path
):
    weights = bytearray(find_checkpoint().path.read_bytes())
    weights[-4] ^= 1
    (old := tmp_path / "old.safetensors").write_bytes(weights)
    desk.restart(model=str(old))
    desk.run(series()[:4] + series(seed=1)[:4])
    desk.receive(series()[4:] + series(seed=1)[4:] + series(slices=1, seed=2))
    shutil.copy(find_checkpoint().path, old)  # an upgrade: the same name, other weights
    desk.restart(model="default")
    desk.plan()
    assert len(work(desk, models)) == 4
    assert ["are gone" in job.reason for job in desk.jobs()] == [True, True, False]

    actions.reprocess(desk.node, 1, "a test")
    old.write_bytes(weights)
    actions.retry(desk.node, 2, "a test")
    desk.plan()
    assert len(work(desk, models)) == 8 + 4
    pinned = [desk.detail(job).pins.weights_sha256 for job in (1, 2, 3)]
    assert pinned[0] == pinned[2] != pinned[1]


@pytest.mark.parametrize(("most_frames", "state"), [(1, "delivered"), (0, "held")])
def test_out_of_memory_is_met_with_smaller_batches(desk, models, monkeypatch, most_frames, state):
    forward = models.own.network.forward

    def with_little_memory(frames, *arguments, **options):
        if len(frames) > most_frames:
            raise torch.OutOfMemoryError
        return forward(frames, *arguments, **options)

    monkeypatch.setattr(models.own.network, "forward", with_little_memory)
    desk.receive(series(slices=1))
    work(desk, models)
    assert desk.job().state == state


def test_a_result_that_fails_the_fidelity_check_is_never_sent(desk, models, monkeypatch):
    prepare = models.own.network.prepare
    monkeypatch.setattr(models.own.network, "prepare", lambda f, *a: prepare(f.flip(-1), *a))
    desk.receive(series(slices=1))
    assert work(desk, models) == []
    assert (desk.job().state, desk.detail().slices[0].state) == ("held", "rejected")
    assert "release" not in desk.detail().actions


def test_a_source_that_was_damaged_on_disk_holds_its_job(desk, models):
    desk.receive(series(slices=1))
    desk.files()[0].write_bytes(b"")
    assert work(desk, models) == []
    assert "not a DICOM file" in desk.job().reason
