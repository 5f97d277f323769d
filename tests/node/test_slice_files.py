import numpy as np
import pytest

from cinesr.node.tasks import slice_files
from tests.support.synchronous_node import SynchronousNode, series


@pytest.mark.parametrize("frames_at_once", [0.5, 2, 5])
def test_a_slice_looks_the_same_however_few_frames_are_decoded_at_once(
    tmp_path, monkeypatch, frames_at_once
):
    monkeypatch.setattr(slice_files, "MAX_DECODED_PIXELS", int(frames_at_once * 32 * 32))
    images, sync_node = series(slices=1, phases=5), SynchronousNode(data_dir=tmp_path)
    for slope, image in enumerate(images, 1):
        image.RescaleSlope, image.RescaleIntercept = slope, 0
    signal = [slope * image.pixel_array for slope, image in enumerate(images, 1)]
    sync_node.receive(images)
    assert slice_files.view_slice(sync_node.node, 1, 1).result is None
    sync_node.compute()
    view = slice_files.view_slice(sync_node.node, 1, 1)
    np.testing.assert_array_equal(np.stack(view.source), signal)
    np.testing.assert_array_equal(np.stack(view.result)[:, ::2, ::2], signal)


def test_the_parts_of_a_monochrome1_slice_share_one_black(tmp_path, monkeypatch):
    monkeypatch.setattr(slice_files, "MAX_DECODED_PIXELS", 32 * 32)
    images, sync_node = (
        series(slices=1, PhotometricInterpretation="MONOCHROME1"),
        SynchronousNode(data_dir=tmp_path),
    )
    sync_node.receive(images)
    stored = np.stack([image.pixel_array for image in images])
    assert np.ptp(stored.max((1, 2))) > 0
    assert np.ptp(np.stack(slice_files.view_slice(sync_node.node, 1, 1).source) + stored) == 0
