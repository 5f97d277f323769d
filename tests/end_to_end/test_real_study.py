"""A real study goes from DCMTK through `cinesr serve` into Orthanc."""

import numpy as np
import pydicom
import pytest

from tests.support.peers import dciodvfy_errors

pytestmark = pytest.mark.filterwarnings("ignore:Invalid value for VR")


def centre_mm(image):
    across, down = np.reshape(image.ImageOrientationPatient, (2, 3))
    height, width = np.multiply([image.Rows - 1, image.Columns - 1], image.PixelSpacing)
    return image.ImagePositionPatient + (width * across + height * down) / 2


def faults(file):
    """The source's own UID is malformed, and the reference to it must quote it as it is."""
    reference = "SourceImageSequence(0008,2112)[1]/ReferencedSOPInstanceUID(0008,1155)"
    return {line.replace(reference, "SOPInstanceUID(0008,0018)") for line in dciodvfy_errors(file)}


@pytest.mark.timeout(600)
def test_a_study_comes_back_whole_valid_and_in_place(images, node, orthanc, tmp_path, caplog):
    caplog.set_level("ERROR", "pydicom")
    study = images / "validation/SCD0000401"
    sources = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, study.iterdir())}

    node.send(study)
    [job] = node.wait_for("delivered", timeout=540)

    derived = orthanc.datasets()
    assert len(derived) == len(sources) == 220
    assert len({image.SeriesInstanceUID for image in derived}) == 1
    for image in derived:
        source = sources.pop(image.SourceImageSequence[0].ReferencedSOPInstanceUID)
        assert job["series_instance_uid"] == source.SeriesInstanceUID != image.SeriesInstanceUID
        assert image.StudyInstanceUID == source.StudyInstanceUID
        assert image.SeriesDescription.startswith("SR")
        assert image.TriggerTime == source.TriggerTime
        assert image.pixel_array.shape == (512, 512)
        np.testing.assert_allclose(centre_mm(image), centre_mm(source), atol=0.01)
        binned = image.pixel_array.reshape(256, 2, 256, 2).mean(axis=(1, 3))
        assert np.abs(binned - source.pixel_array).mean() < 0.06 * source.pixel_array.mean()
        image.save_as(tmp_path / "derived.dcm")
        assert faults(tmp_path / "derived.dcm") <= faults(source.filename)
