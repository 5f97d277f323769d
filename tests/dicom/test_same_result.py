"""However a cine is stored, the network's result is that of the clean one."""

import copy
import random
from functools import cache

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.pixels import apply_rescale

import cinesr
from cinesr.api import enhance_folder
from cinesr.dicom.headers.digest import content_digest
from cinesr.dicom.headers.read_header import read_header
from cinesr.phantom import Phantom
from tests.support import variants
from tests.support.variants import (
    PHASES,
    changed,
    cine,
    flattened,
    phase_of,
    private,
    set_pixels,
    slice_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*Invalid value for VR")


def values(instances):
    """Every frame's real values by depth and time, read by pydicom alone."""
    frames = []
    for instance in instances:
        stored = instance.pixel_array.reshape(-1, instance.Rows, instance.Columns)
        for index, frame in enumerate(stored):
            tags = flattened(instance, index)
            time = tags.get("NominalCardiacTriggerDelayTime", tags.get("TriggerTime"))
            depth = (
                np.cross(*np.reshape(tags.ImageOrientationPatient, (2, 3)))
                @ tags.ImagePositionPatient
            )
            frames.append(
                (round(depth), time or 0, tags.InstanceNumber, apply_rescale(frame, tags))
            )
    return np.stack([frame[-1] for frame in sorted(frames, key=lambda f: f[:3])]).astype(float)


@cache
def clean():
    return values(cinesr.enhance(cine()))


def from_files(folder, out):
    outcomes = enhance_folder(folder, out)
    assert {outcome.state for outcome in outcomes} == {"done"}, outcomes
    return values(map(pydicom.dcmread, out.rglob("*.dcm")))


@pytest.mark.parametrize("encoding", variants.LOSSLESS)
def test_every_lossless_encoding(encoding, tmp_path):
    # One slice in each kind of instance, so that both are tried in each encoding.
    images = cine()
    multi_frame = variants.enhanced(changed(images[PHASES:], SeriesInstanceUID="1.2.3"))
    for file in variants.save([*images[:PHASES], multi_frame], tmp_path / "in"):
        before, digest = file.read_bytes(), content_digest(file)
        variants.LOSSLESS[encoding](file)
        assert file.read_bytes() != before
        assert content_digest(file) == digest
    assert np.array_equal(from_files(tmp_path / "in", tmp_path / "out"), clean())


def recoded(dtype, function, **attributes):
    def recode(images):
        for image in images:
            given = {k: v(image) if callable(v) else v for k, v in attributes.items()}
            set_pixels(image, function(image.pixel_array.astype(int), image), dtype, **given)
        return images

    return recode


def rewritten(**changes):
    return lambda images: changed(images, **changes)


def philips(images):
    private(images, 0x20011017, "Philips Imaging DD 001", "SL", PHASES)
    return changed(images, CardiacNumberOfImages=None, NominalInterval=None)


def philips_padded(matrix, direction, percent):
    """The phantom's 48 x 80 samples lie over a stored field of view of 64 x 80 pixels."""
    return rewritten(
        Manufacturer="Philips Medical Systems",
        AcquisitionMatrix=matrix,
        InPlanePhaseEncodingDirection=direction,
        PercentPhaseFieldOfView=percent,
    )


def other_components(images, mark):
    """`images`, then their negatives as the phase, real and imaginary parts."""
    copies = []
    for code, component in enumerate(("PHASE", "REAL", "IMAGINARY"), 1):
        negatives = recoded("<u2", lambda p, _: 4095 - p)(copy.deepcopy(images))
        copies += mark(changed(negatives, SOPInstanceUID=variants.new_uid), code, component)
    return images + copies


def by_image_type(images, _code, component):
    kind = component[0]
    return changed(images, ImageType=["ORIGINAL", "PRIMARY", f"{kind}_FFE", kind, "FFE"])


def by_ge_code(images, code, _component):
    return private(images, 0x0043102F, "GEMS_PARM_01", "SS", code)


def mixed_instance(images):
    frames = shuffled(other_components(images, by_image_type))
    instance = variants.enhanced(frames)
    instance.ComplexImageComponent = "MIXED"
    shared = instance.SharedFunctionalGroupsSequence[0].pop("MRImageFrameTypeSequence")
    names = {"P_FFE": "PHASE", "R_FFE": "REAL", "I_FFE": "IMAGINARY"}
    for frame, groups in zip(frames, instance.PerFrameFunctionalGroupsSequence, strict=True):
        groups.add(own := copy.deepcopy(shared))
        own[0].ComplexImageComponent = names.get(frame.ImageType[2], "MAGNITUDE")
    return [instance]


def jittered(image):
    return [round(x + 0.01 * (phase_of(image) % 3), 4) for x in image.ImagePositionPatient]


def shuffled(images):
    return random.Random(0).sample(images, len(images))


VARIANTS = {
    "signed": recoded("<i2", lambda p, _: p),
    "signed with an intercept": recoded(
        "<i2", lambda p, _: p - 1024, BitsStored=12, RescaleSlope=1, RescaleIntercept=1024
    ),
    "negative without sign extension": recoded(
        "<i2", lambda p, _: (p - 1024) & 0xFFF, BitsStored=12, RescaleSlope=1, RescaleIntercept=1024
    ),
    "overlay in the unused bits": recoded("<u2", lambda p, _: p | 0x8000, BitsStored=12),
    "a rescale for each frame": recoded(
        "<u2",
        lambda p, i: (p + 10 * phase_of(i)) * 2 ** phase_of(i),
        RescaleSlope=lambda i: 0.5 ** phase_of(i),
        RescaleIntercept=lambda i: -10 * phase_of(i),
    ),
    "no phase count": rewritten(CardiacNumberOfImages=None),
    "a phase count of zero": rewritten(CardiacNumberOfImages=0),
    "a stale phase count": rewritten(CardiacNumberOfImages=4),
    "Philips' phase count": philips,
    "no heart rate": rewritten(NominalInterval=None, HeartRate=None),
    "one series a slice": rewritten(SeriesInstanceUID=lambda i: f"1.2.{slice_of(i)}"),
    "a heart rate for each slice": rewritten(
        TriggerTime=lambda i: round(i.TriggerTime * (1 + slice_of(i) / 5), 2),
        NominalInterval=lambda i: 900 + 180 * slice_of(i),
    ),
    "instance numbers in no order": rewritten(InstanceNumber=lambda i: i.InstanceNumber * 5 % 13),
    "one instance number": rewritten(InstanceNumber=1, SliceLocation=0),
    "an acquisition for each frame": rewritten(
        AcquisitionNumber=lambda i: i.InstanceNumber,
        AcquisitionTime=lambda i: f"1200{20 * slice_of(i) + i.TriggerTime / 1000:06.3f}",
    ),
    "positions that differ in rounding": rewritten(ImagePositionPatient=jittered),
    "no description": rewritten(SeriesDescription=None, ProtocolName=None),
    "marked derived and lossy": rewritten(
        ImageType=["DERIVED", "SECONDARY", "OTHER"], LossyImageCompression="01"
    ),
    "malformed UIDs and dates": rewritten(
        StudyDate="20120000",
        SeriesInstanceUID="../../1.02.x",
        SOPInstanceUID=lambda i: f"1.00.{'9' * 70}.{i.InstanceNumber}",
    ),
    "no acquisition matrix": rewritten(AcquisitionMatrix=None),
    "a zero acquisition matrix": rewritten(AcquisitionMatrix=[0, 0, 0, 0]),
    "an acquisition matrix too large": rewritten(AcquisitionMatrix=[256, 0, 0, 192]),
    "an acquisition matrix too small": rewritten(AcquisitionMatrix=[40, 0, 0, 32]),
    "phase along rows": rewritten(
        AcquisitionMatrix=[0, 48, 80, 0], InPlanePhaseEncodingDirection="ROW"
    ),
    "Philips' lines over a reduced field": philips_padded([80, 0, 0, 45], "COL", 75),
    "Philips' lines along rows": philips_padded([0, 48, 76, 0], "ROW", 118.75),
    "Philips' samples over a reduced field": philips_padded([76, 0, 0, 48], "COL", 84.21),
    "Philips' lines over a rectangular image": philips_padded([80, 0, 0, 48], "COL", 80),
    "other components, by image type": lambda images: other_components(images, by_image_type),
    "other components, by GE's code": lambda images: other_components(images, by_ge_code),
    "other components in one instance": mixed_instance,
    "each image twice": lambda images: images + copy.deepcopy(images),
    "enhanced, one instance a stack": lambda images: [variants.enhanced(shuffled(images))],
    "enhanced, one instance a slice": lambda images: [
        variants.enhanced(images[n * PHASES :][:PHASES], n + 1, share_geometry=False)
        for n in (0, 1)
    ],
    "enhanced, one instance a phase": lambda images: [
        variants.enhanced(images[n::PHASES], n + 1) for n in range(PHASES)
    ],
    "legacy converted, a stack": lambda images: [variants.legacy_converted(shuffled(images))],
    "legacy converted, slices": lambda images: [
        variants.legacy_converted(images[n * PHASES :][:PHASES]) for n in (0, 1)
    ],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_header_variant(variant):
    result = values(cinesr.enhance(VARIANTS[variant](cine())))
    assert np.abs(result - clean()).max() <= 1


def test_only_magnitude_comes_of_a_mixed_instance_and_says_so():
    results = cinesr.enhance(mixed_instance(cine()))
    assert [result.ComplexImageComponent for result in results] == ["MAGNITUDE"] * 2


def test_philips_private_phase_count_becomes_the_standard_one():
    classic = cinesr.enhance(philips(cine()))
    multi_frame = cinesr.enhance(philips([variants.enhanced(cine())]))
    assert {image.CardiacNumberOfImages for image in classic + multi_frame} == {PHASES}


@pytest.mark.parametrize(("maker", "lines"), [("Philips", 160), ("GE MEDICAL SYSTEMS", 136)])
def test_only_philips_counts_lines_over_the_reduced_field_of_a_square_image(maker, lines):
    (image,) = cine(
        Phantom(1, 1, (192, 192)),
        Manufacturer=maker,
        AcquisitionMatrix=[176, 0, 0, 136],
        InPlanePhaseEncodingDirection="COL",
        PercentPhaseFieldOfView=85,
    )
    assert read_header(image).frames[0].acquired_matrix == (lines, 176)


@pytest.mark.parametrize("white", [4095, 2000])
def test_monochrome1_is_sharpened_as_its_negative(white):
    def with_air(images):
        return recoded("<u2", lambda p, _: p * (p > 12), BitsStored=12)(images)

    inverted = recoded("<u2", lambda p, _: white - p, PhotometricInterpretation="MONOCHROME1")
    result = cinesr.enhance(inverted(with_air(cine())))
    assert {image.PhotometricInterpretation for image in result} == {"MONOCHROME1"}
    assert np.abs(white - values(result) - values(cinesr.enhance(with_air(cine())))).max() <= 1


@pytest.mark.parametrize(
    "encoding", ["implicit", "big-endian", "RLE", "JPEG lossless", "JPEG 2000"]
)
@pytest.mark.parametrize(("dtype", "bits", "shift"), [("u1", 8, 0), ("<i2", 11, -300)])
def test_other_depths_in_other_encodings(encoding, dtype, bits, shift, tmp_path):
    def shrunk(dtype, bits, shift):
        recode = recoded(
            dtype,
            lambda p, _: p // 5 + shift,
            BitsStored=bits,
            RescaleSlope=1,
            RescaleIntercept=-shift,
        )
        return recode(cine()[:PHASES])

    for file in variants.save(shrunk(dtype, bits, shift), tmp_path / "in"):
        variants.LOSSLESS[encoding](file)
    expected = values(cinesr.enhance(shrunk("<u2", 16, 0)))
    assert np.abs(from_files(tmp_path / "in", tmp_path / "out") - expected).max() <= 1


@cache
def derived_bytes(order):
    images = cine()
    result = cinesr.enhance([images[at] for at in order])
    return sorted(map(variants.as_bytes, result))


@settings(max_examples=10)
@given(st.permutations(range(2 * PHASES)))
def test_any_order_gives_the_same_bytes(order):
    assert derived_bytes(tuple(order)) == derived_bytes(tuple(range(2 * PHASES)))


@pytest.fixture(scope="module")
def real_slice(images):
    files = [images / f"validation/SCD0000401/{number}.dcm" for number in range(101, 121)]
    return files, values(cinesr.enhance(map(pydicom.dcmread, files)))


@pytest.mark.parametrize(
    "variant", ["no acquisition matrix", "an acquisition matrix too small", "no heart rate"]
)
def test_variants_of_a_real_slice(real_slice, variant):
    files, expected = real_slice
    result = cinesr.enhance(VARIANTS[variant](list(map(pydicom.dcmread, files))))
    assert np.abs(values(result) - expected).max() <= 1
