"""Whole studies, in every kind and encoding, sent to the node by DCMTK."""

import os
import re
from collections import Counter

import numpy as np
import pydicom
import pytest
from pydicom.uid import HTJ2KLossless

import cinesr
from cinesr.phantom import Phantom
from cinesr_cli.demo.stand_ins import send_series
from tests.support import variants
from tests.support.peers import NodeProcess, StoreScp, dciodvfy_errors, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # malformed UIDs and dates
SHORT_AXIS = "train/SCD*/*", "train/pig-short-axis/*", "validation/*/*", "test/*/short-axis/*/*"


def header(file):
    return pydicom.dcmread(file, specific_tags=["SOPInstanceUID", "SourceImageSequence"])


def in_two_slices(file):
    return int(file.stem.removeprefix("I")) <= 40


def test_of_all_real_files_exactly_the_short_axis_cines_come_back(images, start, tmp_path):
    pacs = start(StoreScp(tmp_path / "pacs"))
    node = start(NodeProcess(tmp_path / "node", pacs=pacs, config="quiet_s = 0.5\nscale = 1"))
    formats = sorted((images / "formats").rglob("*.dcm"))
    late = images / "validation/SCD0000401/27.dcm"
    studies = [
        f for name in ("train", "validation", "test") for f in (images / name).rglob("*.dcm")
    ]
    if not os.environ.get("CINE_WHOLE_STUDIES"):  # which takes four times as long
        studies = [file for file in studies if "test" in file.parts[-5:] or in_two_slices(file)]
    node.send(*(file for file in studies if file != late))  # which raises at any failure
    for file in formats:
        send_as_stored(node, [file], tmp_path)

    (held,) = node.wait_for("held")
    assert re.match(r"Slice \d+ of \d+ has 19 of its 20 phases", held["reason"])
    node.send(late)

    def settled():
        return Counter(job["state"] for job in node.jobs()) == {"delivered": 13, "skipped": 9}

    wait_until(settled, "every job to end", 240, interval=0.5)
    returned = [
        header(file).SourceImageSequence[0].ReferencedSOPInstanceUID for file in pacs.files()
    ]
    short_axis = {file for glob in SHORT_AXIS for file in images.glob(glob)}
    expected = [header(file).SOPInstanceUID for file in short_axis.intersection(studies)]
    assert sorted(returned) == sorted(expected)


def send_as_stored(node, files, folder):
    """Proposes the files' own transfer syntax alone, so that nothing is converted on the way."""
    meta = pydicom.dcmread(files[0], stop_before_pixels=True).file_meta
    if meta.TransferSyntaxUID != HTJ2KLossless:
        node.send(*files, options=["-xf", profile(meta.TransferSyntaxUID, folder), "Own"])
    else:  # Debian's DCMTK is older than HTJ2K
        send_series(files, node.ae_title, node.port)


def profile(syntax, folder):
    file = folder / "profile.cfg"
    file.write_text(f"""
[[TransferSyntaxes]]
[Own]
TransferSyntax1 = {syntax}
[[PresentationContexts]]
[Own]
PresentationContext1 = MRImageStorage\\Own
PresentationContext2 = EnhancedMRImageStorage\\Own
PresentationContext3 = LegacyConvertedEnhancedMRImageStorage\\Own
[[Profiles]]
[Own]
PresentationContexts = Own
""")
    return file


def test_every_kind_and_encoding_reaches_orthanc_with_the_librarys_pixels(site, tmp_path):
    node, pacs = site
    kinds = [list, lambda i: [variants.enhanced(i)], lambda i: [variants.legacy_converted(i)]]
    encodings = (
        "implicit",
        "big-endian",
        "deflated",
        "RLE",
        "JPEG lossless",
        "JPEG-LS",
        "JPEG 2000",
        "HTJ2K",
    )
    expected = {}
    for seed, encoding in enumerate(encodings):
        sources = kinds[seed % 3](Phantom(2, 4, (64, 64), seed=seed).datasets())
        expected[sources[0].PatientID] = cinesr.enhance(sources)
        files = variants.save(sources, tmp_path / str(seed))
        for file in files:
            variants.LOSSLESS[encoding](file)
        send_as_stored(node, files, tmp_path)

    node.wait_for("delivered", len(encodings))
    stored = sorted(pacs.datasets(), key=lambda image: image.InstanceNumber)
    for patient, results in expected.items():
        results.sort(key=lambda image: image.InstanceNumber)
        returned = [image for image in stored if image.PatientID == patient]
        for ours, theirs in zip(results, returned, strict=True):
            assert ours.SOPClassUID == theirs.SOPClassUID
            assert np.abs(ours.pixel_array.astype(int) - theirs.pixel_array).max() <= 1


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
