"""What `enhance` and `inspect` make of a stack: its holes, its size and its UIDs."""

import numpy as np
import pydicom
import pytest
import torch

import cinesr
from cinesr.api import enhance_folder
from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.errors import InputError
from cinesr.folders import read_folder, read_loops
from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.offline.inspection import inspect_series
from cinesr.offline.stack_matrix import StackMatrices, nominal_matrix
from tests.support import variants
from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed


def inspected(folder):
    found = read_folder(folder).series
    sizes = StackMatrices(found)
    return [inspect_series(one, sizes) for one in found]


def uids(images):
    return {uid for image in images for uid in (image.SOPInstanceUID, image.SeriesInstanceUID)}


def test_a_missing_slice_is_reported_and_the_rest_enhanced(tmp_path):
    images = series(slices=4)
    del images[8:12]
    with pytest.warns(UserWarning, match="slice 3 of 4 is missing, in a gap between"):
        assert len(cinesr.enhance(images)) == 12
    variants.save(images, tmp_path / "in")
    [outcome] = enhance_folder(tmp_path / "in", tmp_path / "out")
    assert (outcome.state, "a gap between" in outcome.detail) == ("done", True)
    [finding] = inspected(tmp_path / "in")
    assert (finding.action, "a gap between" in finding.reason) == ("hold", True)


def test_a_series_with_two_identities_is_not_enhanced():
    images = series()
    changed(images[7:], PatientBirthDate="19700101")
    with pytest.raises(InputError, match="differ in the patient's name, birth date"):
        cinesr.enhance(images)


def test_uids_are_the_same_for_the_same_content_and_all_new_for_any_other(tmp_path, monkeypatch):
    first = cinesr.enhance(series())
    variants.save(series()[::-1], tmp_path / "in")
    [outcome] = enhance_folder(tmp_path / "in", tmp_path / "out")
    written = [pydicom.dcmread(file) for file in sorted(outcome.folder.iterdir())]
    assert written == first
    assert all(one.file_meta.MediaStorageSOPInstanceUID == one.SOPInstanceUID for one in written)

    touched = series()
    changed(touched[-1:], StudyDescription="MR HEART")
    others = [cinesr.enhance(touched), cinesr.enhance(series(PatientName="Right^Name"))]

    def on_another_processor(*arguments):
        stored = round_to_stored(*arguments)
        stored[-1, 0, 0] ^= 1
        return stored

    round_to_stored = cinesr.pipeline.round_to_stored
    monkeypatch.setattr("cinesr.pipeline.round_to_stored", on_another_processor)
    others.append(cinesr.enhance(series()))
    assert len(uids(first + [image for images in others for image in images])) == 4 * 9


@pytest.mark.filterwarnings("ignore::UserWarning")  # malformed UIDs and dates
def test_a_stack_at_the_edge_of_two_sizes_gets_one(images, tmp_path):
    """The validation stack as a filtered scan of 144 of 256, with no tag that says so.

    Two slices are filtered a little more, which takes them across the edge.
    """
    sources = []
    for number, found in enumerate(read_loops(images / "validation"), 1):
        scan = Acquisition((144, 144), taper_from=0.75, edge_gain=0.3 if number < 10 else 0.15)
        frames = acquire(torch.tensor(found.loop.pixels), scan, (256, 256)).round().numpy()
        for path, frame in zip(found.paths, frames, strict=True):
            sources.append(source := pydicom.dcmread(path))
            source.remove_private_tags()
            source.PixelData = frame.astype(np.int16).tobytes()
            changed([source], AcquisitionMatrix=None, SeriesInstanceUID=f"1.{number}")
    variants.save(sources, tmp_path)
    alone = {
        nominal_matrix(decode_slice(*opened).loop)
        for one in read_folder(tmp_path).series
        for opened in one.opened_slices()
    }
    assert len({max(nominal) for nominal in alone}) > 1
    assert len({size for finding in inspected(tmp_path) for size in finding.output_matrix}) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")  # malformed UIDs and dates
def test_a_real_steep_stack_is_short_axis_as_one_series_a_slice(images, tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path)
    for number, found in enumerate(read_loops(images / "train/SCD0002001"), 1):
        sync_node.receive(
            changed(list(map(pydicom.dcmread, found.paths)), SeriesInstanceUID=f"1.{number}")
        )
    assert [(job.state, job.slices) for job in sync_node.jobs()] == [("processing", 1)] * 11
