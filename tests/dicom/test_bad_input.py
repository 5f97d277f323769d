import tracemalloc
import zlib
from collections import Counter

import numpy as np
import pytest
from pydicom import uid

from cinesr.dicom import limits
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.cine.selection import DEFAULT_RULES, skip_reason
from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.errors import InputError, LimitError, NotDicomError
from cinesr.dicom.geometry import Grid
from cinesr.dicom.headers.digest import content_digest
from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import open_instance, to_bytes
from cinesr.dicom.io.pixel_data import stored_frames
from cinesr.dicom.io.writer import preamble_and_meta
from cinesr.models.inference import load_model
from cinesr.offline.catalogue import catalogue
from cinesr.phantom import Phantom
from tests.support import variants
from tests.support.mutation import survive
from tests.support.variants import changed, cine, set_pixels


def one(**changes):
    return cine(Phantom(1, 2, (32, 32)), **changes)[0]


def encoded(encoding, folder):
    (file,) = variants.save([one()], folder)
    variants.LOSSLESS[encoding](file)
    return file.read_bytes()


@pytest.mark.parametrize("content", [b"", b"notes", bytes(4096), b"\x08\0\0\0" + b"x" * 200])
def test_other_files_are_not_dicom(content):
    with pytest.raises(NotDicomError):
        read_header(content)


@pytest.mark.parametrize("encoding", ["implicit", "deflated", "RLE", "JPEG-LS"])
def test_a_file_cut_anywhere_is_refused(encoding, tmp_path):
    data = encoded(encoding, tmp_path)
    for length in range(400, len(data) - 12, 53):
        with pytest.raises(InputError, match=r"cut short|damaged"):
            read_header(data[:length])


@pytest.mark.parametrize(
    ("changes", "what"),
    [
        ({"Rows": 1025}, "the matrix is 1,025, over the limit of 1,024"),
        ({"NumberOfFrames": 10**9}, "number of frames"),
        ({"Rows": 1024, "Columns": 1024, "NumberOfFrames": 513}, "size in MiB is 1,026"),
    ],
)
def test_past_a_limit_the_header_alone_refuses(changes, what):
    with pytest.raises(LimitError, match=what):
        read_header(one(**changes))


def test_a_large_image_that_is_no_cine_is_skipped_not_refused():
    assert "over the limit" in skip_reason(read_header(one(Rows=2500, TriggerTime=None)))


@pytest.mark.parametrize(
    ("limit", "value", "what"),
    [
        ("MAX_IMAGES_PER_SERIES", 11, "images in the series is 12"),
        ("MAX_MEGAPIXELS_PER_SLICE", 0, "megapixels"),
    ],
)
def test_a_series_past_a_limit_is_refused(limit, value, what, monkeypatch):
    monkeypatch.setattr(limits, limit, value)
    plan = plan_series([read_header(image) for image in cine()])
    assert what in plan.refusal
    assert not plan.slices


def test_deflated_data_is_inflated_only_as_far_as_the_header_needs():
    data = to_bytes(one())
    start, packer = open_instance(data).start, zlib.compressobj(wbits=-15)
    deflated = packer.compress(data[start:] + bytes(1 << 22)) + packer.flush()
    meta = preamble_and_meta("", "", uid.DeflatedExplicitVRLittleEndian)
    with open_instance(meta + deflated).pixel_stream() as stream:
        assert 32 * 32 * 2 <= len(stream.read()) < 4096


def test_the_bulk_of_another_kind_of_object_is_left_unread(tmp_path):
    spectra = one(SOPClassUID=uid.MRSpectroscopyStorage, PixelData=None)
    spectra.SpectroscopyData = b"\1" * (8 << 20)
    spectra.save_as(file := tmp_path / "spectra.dcm", enforce_file_format=True)
    assert "SpectroscopyData" not in open_instance(file).tags
    header = read_header(file)
    assert header.unsuitable == "not an MR image (MR Spectroscopy)"
    assert header.series_key == read_header(one()).series_key


def test_a_deflated_instance_is_checked_and_read_in_any_order_without_being_held(tmp_path):
    pixels = np.zeros((32, 512, 512), "<u2")  # a thousand bytes from each one
    pixels[:, 0] = np.random.default_rng(0).integers(0, 4096, (32, 512))
    instance = set_pixels(variants.enhanced(cine(Phantom(2, 16, (16, 16)))), pixels, "<u2")
    instance.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    instance.save_as(file := tmp_path / "image.dcm", enforce_file_format=True)
    order = [30, 31, 0, 7]
    tracemalloc.start()
    try:
        assert len(read_header(file).frames) == 32
        for index, frame in zip(order, stored_frames(open_instance(file), order), strict=True):
            assert np.array_equal(frame, pixels[index])
        assert tracemalloc.get_traced_memory()[1] < pixels.nbytes / 4
    finally:
        tracemalloc.stop()


def test_a_deflated_stack_is_not_inflated_from_its_start_for_each_slice(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 16, (16, 256, 256))
    stack = set_pixels(variants.enhanced(cine(Phantom(4, 4, (16, 16)))), pixels, "<u2")
    stack.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    stack.save_as(file := tmp_path / "stack.dcm", enforce_file_format=True)
    instance = open_instance(file)
    assert np.array_equal(list(stored_frames(instance, [9, 2, 11, 5])), pixels[[9, 2, 11, 5]])
    with file.open("r+b") as stream:  # what has been read once is not needed again
        stream.seek(file.stat().st_size // 8)
        stream.write(b"\xff" * (file.stat().st_size // 3))
    assert np.array_equal(list(stored_frames(instance, range(12, 16))), pixels[12:])


@pytest.mark.parametrize("encoding", ["RLE", "JPEG lossless", "JPEG-LS", "JPEG 2000"])
def test_a_stream_of_another_size_than_the_header_says_is_refused(encoding, tmp_path):
    rows = b"\x28\0\x10\0US\2\0"
    data = encoded(encoding, tmp_path).replace(rows + b"\x20\0", rows + b"\x40\0")
    with pytest.raises(InputError, match="disagrees with the header"):
        list(stored_frames(open_instance(data), [0]))


def test_a_flawed_jfif_segment_does_not_abort_the_process(tmp_path):
    data = encoded("JPEG lossless", tmp_path)
    assert b"JFIF\0\1" in data
    (frame,) = stored_frames(open_instance(data.replace(b"JFIF\0\1", b"JFIF\0\7")), [0])
    assert (frame == one().pixel_array).all()


def test_corrected_data_changes_the_digest():
    brighter = set_pixels(one(), one().pixel_array + 1, "<u2", BitsStored=12)
    assert len({content_digest(i) for i in (one(), one(), brighter, one(PatientName="A^B"))}) == 3


def test_two_contents_under_one_uid_hold_the_series():
    images = cine() + changed(cine()[:1], PatientName="Corrected^Name")
    (series,) = catalogue(map(to_bytes, images), DEFAULT_RULES).series
    assert "same SOP Instance UID" in series.hold_reason


def test_a_slice_lost_to_a_damaged_file_holds_the_series():
    images = cine()
    slices = [to_bytes(variants.enhanced(part)) for part in (images[:6], images[6:])]
    found = catalogue([slices[0], slices[1][:-100]], DEFAULT_RULES)
    assert found.series[0].hold_reason == "1 of its files cannot be used"


def test_images_whose_uids_were_emptied_stay_apart():
    images = cine(SOPInstanceUID="", SeriesInstanceUID="")
    (series,) = catalogue(map(to_bytes, images), DEFAULT_RULES).series
    assert series.is_ready
    assert len(series.contents) == len(images)


def test_damaged_headers_end_in_a_result_or_a_sentence():
    model = load_model(device="cpu")
    outcomes = Counter(survive(seed, model) for seed in range(300))
    assert outcomes.keys() == {"enhanced", "held", "skipped", "refused"}


def test_a_stack_short_of_the_slices_it_promises_is_held():
    images = variants.private(cine(), 0x20011018, "Philips Imaging DD 001", "SL", 3)
    (series,) = catalogue(map(to_bytes, images), DEFAULT_RULES).series
    assert series.hold_reason == "it has 2 of the 3 slices that its headers promise"


def test_a_result_too_large_for_memory_is_refused_before_it_is_made():
    frames = np.zeros((40, 256, 256), np.float32)
    with pytest.raises(LimitError, match="size in megapixels is 168"):
        CineLoop(frames, Grid((256, 256), (1, 1)), None, True).output_grid((256, 256), 8)
