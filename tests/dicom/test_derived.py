import re
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import Dataset, uid

import cinesr
from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.cine.selection import ALL_VIEWS
from cinesr.dicom.derived.instances import derive_slice
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.io.instance import to_bytes
from cinesr.offline.catalogue import catalogue
from cinesr.phantom import Phantom
from cinesr.pipeline import round_to_stored
from tests.support import variants
from tests.support.peers import dciodvfy_errors, dcmtk, find_program
from tests.support.variants import changed, cine, flattened, private, set_pixels

PROVENANCE = Provenance("1.2.3", "ab" * 32, 2)


def small(matrix=(16, 16), **changes):
    return cine(Phantom(1, 2, matrix), **changes)


def derive(images, provenance=PROVENANCE, classic=False, scale=2, fill=None, at=-1):
    """One slice's derived instances, with a plain zoom or `fill` in place of the network."""
    (series,) = catalogue(map(to_bytes, images), ALL_VIEWS).series
    slice_, sources = list(series.opened_slices())[at]
    decoded = decode_slice(slice_, sources)
    grid = slice_.grid.refined(slice_.grid.shape, scale)
    rows, columns = (
        np.arange(new) * old // new for new, old in zip(grid.shape, slice_.grid.shape, strict=True)
    )
    pixels = decoded.loop.pixels[:, rows[:, None], columns]
    stored = round_to_stored(torch.tensor(pixels if fill is None else pixels * 0 + fill), decoded)
    return list(derive_slice(slice_, stored, sources, provenance, classic))


def first(images, *arguments, **options):
    return derive(images, *arguments, **options)[0].dataset()


def patient_mm(image, row, column):
    """PS3.3 equation C.7.6.2.1-1."""
    across, down = np.reshape(image.ImageOrientationPatient, (2, 3))
    row_mm, column_mm = image.PixelSpacing
    return image.ImagePositionPatient + across * column_mm * column + down * row_mm * row


def any_plane(seed, matrix, spacing):
    chance = np.random.default_rng(seed)
    axes = np.linalg.qr(chance.normal(size=(3, 3)))[0][:2]
    return small(
        matrix,
        ImageOrientationPatient=axes.ravel().round(6).tolist(),
        ImagePositionPatient=chance.uniform(-900, 900, 3).round(4).tolist(),
        PixelSpacing=[round(mm, 5) for mm in spacing],
    )


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    matrix=st.tuples(st.integers(16, 90), st.integers(16, 90)),
    spacing=st.tuples(st.floats(0.5, 3), st.floats(0.5, 3)),
    scale=st.floats(1, 4),
    kind=st.sampled_from(["classic", "enhanced", "enhanced to classic"]),
)
def test_every_point_keeps_its_patient_coordinates(seed, matrix, spacing, scale, kind):
    images = any_plane(seed, matrix, spacing)
    sources = images if kind == "classic" else [variants.enhanced(images, share_geometry=seed % 2)]
    output = first(sources, classic=kind != "enhanced", scale=scale)
    for down, across in (0, 0), (0, 1), (1, 0), (1, 1), (0.3, 0.8):  # shares of the field of view
        before = patient_mm(images[0], down * matrix[0] - 0.5, across * matrix[1] - 0.5)
        after = patient_mm(
            flattened(output, 0), down * output.Rows - 0.5, across * output.Columns - 0.5
        )
        assert np.linalg.norm(after - before) < 0.01


@pytest.mark.parametrize(
    ("matrix", "spacing", "scale"),
    [((64, 64), (2, 2), 2), ((65, 80), (1.5, 2.2), 1.7), ((72, 51), (2, 1), 3)],
)
def test_a_bright_spot_stays_where_it_is_in_the_patient(matrix, spacing, scale):
    """Tags and pixels together, through the network. Half a pixel would be 0.5 mm or more."""

    def centre(image):
        weights = np.maximum(image.pixel_array - 600.0, 0) ** 2
        return patient_mm(
            image, *(np.average(index, weights=weights) for index in np.indices(weights.shape))
        )

    rows, columns = np.indices(matrix)
    spot = 100 + 3000 * np.exp(-((rows - 40.3) ** 2 + (columns - 20.6) ** 2) / 32)
    images = [set_pixels(image, spot.round(), "<u2") for image in any_plane(1, matrix, spacing)]
    output = cinesr.enhance(images, scale=scale)
    assert np.linalg.norm(centre(output[0]) - centre(images[0])) < 0.05


def test_what_analysis_needs_is_kept_and_the_making_is_stated():
    images = small(
        PatientWeight=70, PatientSize=1.8, ImageComments="RR 900", ContentQualification="PRODUCT"
    )
    source, output = images[0], first(images)
    rewritten = {element.keyword for element in source if output[element.tag] != element}
    assert rewritten == {
        *("SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "SeriesDescription"),
        *("ProtocolName", "ImageType", "ImageComments", "ContentQualification"),
        *("Rows", "Columns", "PixelSpacing", "ImagePositionPatient", "PixelData"),
    }
    assert output.SeriesDescription == output.ProtocolName == "SR SAx cine phantom"
    assert output.ImageType == ["DERIVED", "SECONDARY", "OTHER"]
    assert output.ImageComments.startswith("Research use only")
    assert output.ImageComments.endswith(" RR 900")
    assert output.ContentQualification == "RESEARCH"
    (origin,) = output.SourceImageSequence
    assert origin.ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert origin.PurposeOfReferenceCodeSequence[0].CodeValue == "121322"
    assert origin.SpatialLocationsPreserved == "NO"
    assert output.DerivationCodeSequence[0].CodeValue == "113085"
    scanner, software = output.ContributingEquipmentSequence
    assert scanner.Manufacturer == source.Manufacturer
    assert [e.PurposeOfReferenceCodeSequence[0].CodeValue for e in (scanner, software)] == [
        "109101",
        "109102",
    ]
    assert software.SoftwareVersions == ["1.2.3", "ab" * 32]


def test_each_image_of_a_slice_keeps_its_own_attributes():
    images = small(WindowCenter=lambda image: image.InstanceNumber)
    images[0].FlipAngle, images[1].SAR = None, 2
    del images[1].HeartRate
    for source, output in zip(images, derive(images), strict=True):
        for keyword in "WindowCenter", "FlipAngle", "SAR", "HeartRate", "TriggerTime":
            assert output.dataset().get(keyword) == source.get(keyword)


def test_geometry_repeated_at_a_multi_frame_instances_top_level_follows_the_new_grid():
    images = small()
    source = variants.enhanced(images)
    source.PixelSpacing = images[0].PixelSpacing
    source.ImagePositionPatient = images[0].ImagePositionPatient
    (result,) = (instance.dataset() for instance in derive([source]))
    assert result.PixelSpacing == flattened(result, 0).PixelSpacing == [300 / 32] * 2
    assert result.ImagePositionPatient == flattened(result, 0).ImagePositionPatient


def test_what_describes_the_old_grid_is_dropped():
    nested = private([Dataset()], 0x00091001, "VENDOR", "LO", "x")
    images = small(IconImageSequence=[Dataset()], ReferencedImageSequence=nested)
    for image in private(images, 0x00191001, "VENDOR", "US", 7):
        image.add_new("LargestImagePixelValue", "US", 900)
        image.add_new(0x60003000, "OW", bytes(32))
    tags = {element.tag for element in first(images).iterall()}
    assert not any(tag.is_private for tag in tags)
    assert not tags & {0x00880200, 0x00280107, 0x60003000}
    kept = first(images, replace(PROVENANCE, keep_private_tags=True))
    assert kept.private_block(0x19, "VENDOR")[1].value == 7


@pytest.mark.parametrize(("fill", "stored"), [(1e6, 4095), (-50, 0)])
def test_values_are_clipped_never_wrapped(fill, stored):
    assert np.unique(first(small(), fill=fill).pixel_array).tolist() == [stored]


def test_uids_are_valid_and_change_with_all_that_makes_the_content():
    def uids(images=None, **changes):
        output = derive(images or small(), replace(PROVENANCE, **changes))
        return output[0].series_instance_uid, *(instance.sop_instance_uid for instance in output)

    changes = [
        {},
        {"version": "2"},
        {"weights_sha256": "cd" * 32},
        {"scale": 3},
        {"marker": "AI"},
        {"generation": 1},
        {"keep_private_tags": True},
        {"images": small(PatientID="another")},
    ]
    every = [one for change in changes for one in uids(**change)]
    assert len(set(every)) == 3 * len(changes)
    assert all(uid.UID(one).is_valid for one in every)
    assert uids() == uids(scale=2.0)


def test_series_numbers_keep_their_order_and_never_overflow():
    numbers = [
        first(small(SeriesNumber=n)).SeriesNumber for n in (None, 5, 7001, 2**31 - 2, 2**31 - 1)
    ]
    assert numbers[:3] == [100_000, 100_005, 107_001]
    assert 0 <= numbers[3] < numbers[4] < 2**31 - 2
    again = first(small(SeriesDescription=""), replace(PROVENANCE, generation=1))
    assert (again.SeriesNumber, again.SeriesDescription) == (200_001, "SR v2")


@pytest.mark.parametrize(
    ("character_set", "text"),
    [
        ("ISO_IR 100", "Müller"),
        ("ISO_IR 144", "Сердце"),
        ("ISO_IR 192", "心臓 é"),
        ("GB18030", "心脏"),
        (["", "ISO 2022 IR 87"], "心臓"),
        (["", "ISO 2022 IR 149"], "심장"),
    ],
)
@pytest.mark.parametrize("length", [8, 64])
def test_any_character_set_is_kept(character_set, text, length):
    description = (text * 64)[:length].strip()
    images = small(
        SpecificCharacterSet=character_set, PatientName=text, SeriesDescription=description
    )
    output = first(images)
    assert len(output.get_item("SeriesDescription").value) <= 64
    assert (output.SpecificCharacterSet, output.PatientName) == (character_set, text)
    assert f"SR {description}".startswith(output.SeriesDescription)
    assert len(output.SeriesDescription) >= min(20, 3 + len(description))


def test_lossy_jpeg_is_read_and_stays_flagged(tmp_path):
    files = variants.save(small((32, 32)), tmp_path)
    for file in files:
        dcmtk.run("dcmcjpeg", "+ee", file, file)
    dcmtk.run("dcmdjpeg", files[0], tmp_path / "decoded")
    output = first(list(map(pydicom.dcmread, files)), scale=1)
    assert output.LossyImageCompression == "01"
    assert (
        np.abs(
            output.pixel_array - pydicom.dcmread(tmp_path / "decoded").pixel_array.astype(int)
        ).max()
        <= 1
    )


@pytest.mark.parametrize("convert", [variants.enhanced, variants.legacy_converted])
def test_multi_frame_output_names_each_frames_source(convert):
    source = convert(cine()[::-1])
    output, classic = first([source]), [i.dataset() for i in derive([source], classic=True)]
    assert (output.SOPClassUID, output.NumberOfFrames) == (source.SOPClassUID, variants.PHASES)
    assert output.ImageType == ["DERIVED", "PRIMARY", "CINE", "RESAMPLED"]
    assert output.ContentQualification == "RESEARCH"
    (evidence,) = output.SourceImageEvidenceSequence[0].ReferencedSeriesSequence
    assert evidence.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == source.SOPInstanceUID
    assert len({image.InstanceNumber for image in classic}) == variants.PHASES
    for index, image in enumerate(classic):
        number = flattened(output, index).SourceImageSequence[0].ReferencedFrameNumber
        assert image.SourceImageSequence[0].ReferencedFrameNumber == number
        assert np.array_equal(output.pixel_array[index, ::2, ::2], source.pixel_array[number - 1])
        assert np.array_equal(output.pixel_array[index], image.pixel_array)
        assert (image.SOPClassUID, image.TriggerTime) == (uid.MRImageStorage, 150 * index)
        assert (image.NominalInterval, image.AcquisitionMatrix) == (900, [80, 0, 0, 48])
        assert image.SeriesInstanceUID != output.SeriesInstanceUID


@pytest.mark.parametrize(
    ("numbers", "offsets", "expected"),
    [
        ((1, 2), (None, None), [1, 2, 3, 4, 5, 6, 10_001, 10_002, 10_003, 10_004]),
        ((1, 1), (4, 0), [*range(1, 11)]),  # a concatenation
        ((1, 1), (None, None), [*range(1, 11)]),
        ((None, None), (None, None), [*range(1, 11)]),
    ],
)
def test_classic_images_from_several_instances_never_share_a_number(numbers, offsets, expected):
    loops = Phantom(2, 6, (32, 32)).datasets()[:6], Phantom(2, 4, (32, 32)).datasets()[4:]
    sources = list(map(variants.enhanced, loops, numbers))
    for source, offset in zip(sources, offsets, strict=True):
        source.SeriesInstanceUID = source.StudyInstanceUID = "1.2.3"
        source.ConcatenationFrameOffsetNumber = offset
    made = [one.dataset() for at in (0, 1) for one in derive(sources, classic=True, at=at)]
    assert sorted(image.InstanceNumber for image in made) == expected


def errors(file):
    """A reference must quote its source's UID, malformed or not, so those count by value."""
    return {re.sub(r"</\S*UID\S*> - (Value invalid)", r"\1", e) for e in dciodvfy_errors(file)}


def kinds_of_source(images):
    def read(pattern):
        found = sorted(map(pydicom.dcmread, images.glob(pattern)), key=lambda i: i.InstanceNumber)
        return found[: found[0].CardiacNumberOfImages]

    siemens, philips = (
        pydicom.dcmread(images / f"formats/enhanced/{name}.dcm")
        for name in ("siemens-xa10", "philips-fieldmap")
    )
    return [
        [set_pixels(image, image.pixel_array // 4, "u1") for image in small((17, 17))],
        read("validation/SCD0000401/1*"),
        changed(read("test/*/short-axis/Se1/*")[::12], CardiacNumberOfImages=3),
        [variants.enhanced(cine(), template=siemens, share_geometry=False)],
        [variants.enhanced(cine(), template=philips)],
        [variants.legacy_converted(read("train/pig-short-axis/I00[012]*"))],
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")  # the public files' malformed UIDs and dates
def test_every_kind_of_output_is_valid_and_others_read_it(images, orthanc, tmp_path):
    import highdicom

    for sources in kinds_of_source(images):
        source, file, raw = (
            variants.save(sources[:1], tmp_path)[0],
            tmp_path / "out",
            tmp_path / "raw",
        )
        for classic in {False, "PerFrameFunctionalGroupsSequence" in sources[0]}:
            instance = derive(sources, classic=classic)[0]
            file.write_bytes(instance.data)
            assert errors(file) <= errors(source)
            dataset = instance.dataset()
            frame = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)[0]
            assert np.array_equal(highdicom.imread(file).get_stored_frame(1), frame)
            subprocess.run(
                [find_program("gdcmconv", "libgdcm-tools"), "--rle", file, raw], check=True
            )
            assert np.array_equal(pydicom.dcmread(raw).pixel_array, dataset.pixel_array)
            stored = orthanc.request("POST", "/instances", data=instance.data).json()["ID"]
            seen = orthanc.request("GET", f"/instances/{stored}/frames/0/raw").content
            assert seen == frame.tobytes()
