"""Reads an instance's header into a `Header`, whichever vendor and SOP class wrote it."""

import math
import re

from pydicom import config, uid

from cinesr.dicom import limits
from cinesr.dicom.errors import InputError, LimitError
from cinesr.dicom.geometry import Grid, dot
from cinesr.dicom.headers import techniques
from cinesr.dicom.headers.header import ConcatenationPart, Frame, Header, printable, short_hash
from cinesr.dicom.headers.scanners import Scanner
from cinesr.dicom.io.dataset import Tags, tag_of
from cinesr.dicom.io.instance import (
    MR_CLASSES,
    TRANSFER_SYNTAXES,
    Instance,
    Source,
    open_instance,
)
from cinesr.dicom.io.pixel_data import check_limits, check_pixel_data
from cinesr.dicom.io.writer import copy, join

_PHILIPS = "philips imaging dd 001"
_GE_IMAGE = "gems_imag_01"
_GE = re.compile(r"GE(MS|HC)?\b|General Electric", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)", re.ASCII)


class _Unsuitable(Exception):
    """The instance is sound, but of a kind that is left alone."""


class _Unusable(_Unsuitable):
    """An image that could be part of a cine, but cannot be placed or decoded."""


def read_header(source: Source) -> Header:
    """Parses one instance of any SOP class, and decodes no pixel.

    Raises `InputError` if it is damaged, cut short, or a cine past a limit.
    """
    return _header(open_instance(source), checked=True)


def read_refused_header(source: Source) -> Header | None:
    """The header of an MR image that must be refused, to tell its stack.

    None if it is unreadable.
    """
    try:
        instance = open_instance(source)
        return _header(instance, checked=False) if instance.sop_class_uid in MR_CLASSES else None
    except InputError:
        return None


def _header(instance: Instance, *, checked: bool) -> Header:
    tags, encodings = instance.tags, instance.tags.encodings()
    own_uid = instance_uid(instance)
    count = min(len(instance.frame_groups), 1) if instance.is_multi_frame else 1
    measures = instance.frame_tags(0) if count else tags
    frames: list[Frame] = []
    unsuitable, flow, unreadable_cine_image = None, False, False
    try:
        if checked:
            _check_image(instance)
            count = instance.frame_count
        for index in range(count):
            frame_tags = instance.frame_tags(index)
            flow = flow or techniques.is_flow(frame_tags)
            unsuitable = unsuitable or techniques.other_technique(frame_tags)
            if techniques.is_magnitude(frame_tags):
                frames.append(
                    _frame(frame_tags, own_uid, index, _frame_number(instance, frame_tags, index))
                )
        if count and not frames:
            raise _Unsuitable(unsuitable or "a phase, real or imaginary image, not a magnitude")
    except _Unsuitable as reason:
        frames, unsuitable = [], str(reason)
        unreadable_cine_image = _may_be_gated(instance) and isinstance(reason, _Unusable)
        if unreadable_cine_image and checked:
            unchecked = _header(instance, checked=False)
            frames = [] if unchecked.unsuitable or unchecked.flow else list(unchecked.frames)
    number = tags.number("SeriesNumber")
    return Header(
        sop_class_uid=_printable(instance.sop_class_uid),
        sop_instance_uid=own_uid,
        series_instance_uid=_printable(tags.text("SeriesInstanceUID")),
        study_instance_uid=_printable(tags.text("StudyInstanceUID")),
        series_key=series_key(tags),
        frame_of_reference_uid=_printable(tags.text("FrameOfReferenceUID")),
        series_number=int(number) if number is not None and abs(number) < 2**31 else None,
        description=_printable(tags.decoded_text("SeriesDescription", encodings)),
        protocol=_printable(tags.decoded_text("ProtocolName", encodings)),
        study_date=_printable(tags.text("StudyDate")),
        own_output=techniques.is_own_output(instance),
        unsuitable=unsuitable,
        flow=flow,
        unreadable_cine_image=unreadable_cine_image,
        slice_count=min(tags.integer(tags.private(0x20011018, _PHILIPS), private_vr="SL"), 10**6),
        frames=tuple(frames),
        protocol_names_exam=bool(_GE.match(tags.text("Manufacturer"))),
        identity=patient_identity_hash(tags),
        slice_spacing_mm=abs(measures.number("SpacingBetweenSlices") or 0) or None,
        slice_thickness_mm=abs(measures.number("SliceThickness") or 0) or None,
        scanner=read_scanner(tags),
        part=_concatenation_part(tags) if instance.is_multi_frame else None,
    )


def _concatenation_part(tags: Tags) -> ConcatenationPart | None:
    parts = max(map(tags.integer, ("InConcatenationTotalNumber", "InConcatenationNumber")))
    concatenation_uid = _printable(tags.text("ConcatenationUID"))
    return ConcatenationPart(concatenation_uid, parts % 2**16) if concatenation_uid else None


def read_scanner(tags: Tags) -> Scanner:
    encodings, field = tags.encodings(), abs(tags.number("MagneticFieldStrength") or 0)
    return Scanner(
        station=_printable(tags.decoded_text("StationName", encodings)),
        model_name=_printable(tags.decoded_text("ManufacturerModelName", encodings)),
        field_strength_t=field / 10_000 if field > 100 else field or None,  # older GE: gauss
    )


def instance_uid(instance: Instance) -> str:
    """The SOP Instance UID or, where an anonymiser emptied it, a stand-in that is as stable."""
    stated = instance.tags.text("SOPInstanceUID") or instance.meta.text(
        "MediaStorageSOPInstanceUID"
    )
    if stated and stated == _printable(stated):
        return stated
    return f"2.25.{int(short_hash(stated or join(copy(instance.tags))), 16)}"


def series_key(tags: Tags) -> str:
    """A hash of patient, study and series, so that two patients never share a series."""
    series = tags.text("SeriesInstanceUID") or tags.text("SeriesNumber")
    return short_hash(_patient(tags), tags.text("StudyInstanceUID"), series)


def study_key(tags: Tags) -> str:
    return short_hash(_patient(tags), tags.text("StudyInstanceUID"))


def _patient(tags: Tags) -> str | list[str]:
    encodings = tags.encodings()
    return tags.decoded_text("PatientID", encodings) or [
        tags.decoded_text("PatientName", encodings)
    ]


def patient_identity_hash(tags: Tags) -> str:
    """A hash of the patient's name, ID, birth date and sex, and of the accession number."""
    encodings = tags.encodings()
    # Archives pad a name with empty components (PS3.5 6.2.1.1), and some change its case.
    groups = tags.decoded_text("PatientName", encodings).casefold().split("=")
    name = "=".join(group.rstrip("^ ") for group in groups).rstrip("=")
    return short_hash(
        name,
        tags.decoded_text("PatientID", encodings),
        tags.decoded_text("AccessionNumber", encodings),
        tags.text("PatientBirthDate").replace(".", ""),
        tags.text("PatientSex"),
    )


def _printable(text: str) -> str:
    return printable(text[:128])


def _may_be_gated(instance: Instance) -> bool:
    return instance.is_multi_frame or instance.tags.number("TriggerTime") is not None


def _check_image(instance: Instance) -> None:
    tags = instance.tags
    if instance.sop_class_uid not in MR_CLASSES:
        known = uid.UID(instance.sop_class_uid, config.IGNORE)
        kind = known.name if known.keyword else "a vendor's own kind of object"
        raise _Unsuitable(f"not an MR image ({kind.removesuffix(' Storage')})")
    if instance.pixels_at is None:
        raise InputError("the image has no pixel data, so the file is probably cut short")
    try:
        check_limits(instance)
    except LimitError as error:
        # A stitched whole-body image, routed with its study, must not fail the sender's queue.
        gating = tags.text("CardiacSynchronizationTechnique")
        if gating == "NONE" or not _may_be_gated(instance):
            raise _Unsuitable(f"not a gated cine, and {error}") from None
        raise
    if not tags.text("PhotometricInterpretation").startswith("MONOCHROME") or (
        tags.integer("SamplesPerPixel") > 1
    ):
        raise _Unsuitable("a colour image, not a cine")
    if tags.integer("BitsAllocated") not in (8, 16):
        raise _Unusable("its pixels are not stored in 8 or 16 bits")
    if instance.transfer_syntax not in TRANSFER_SYNTAXES:
        raise _Unusable("its pixels are in a transfer syntax that cannot be decoded")
    count = instance.frame_count
    if count > 1 and not instance.is_multi_frame:
        raise _Unusable(f"a classic MR image of {count} frames, which gives none its place or time")
    check_pixel_data(instance)
    if instance.is_multi_frame and (described := len(instance.frame_groups)) != count:
        raise InputError(f"the image has {count} frames but describes {described}")


def _frame_number(instance: Instance, tags: Tags, index: int) -> int:
    """A frame's number in its series.

    Instances may differ in length, so each has a range that the longest would fit.
    """
    number = (tags.integer("InstanceNumber") or 1) - 1
    key = tag_of("InstanceNumber")
    # A converter may have kept each frame's own number.
    if instance.frame_count > 1 and tags.elements.get(key) is instance.tags.elements.get(key):
        index += instance.tags.integer("ConcatenationFrameOffsetNumber")
        number = number * limits.MAX_FRAMES_PER_INSTANCE + index
    return number % 2**30 + 1


def _frame(tags: Tags, own_uid: str, index: int, number: int) -> Frame:
    rate = tags.number("HeartRate")
    rr_interval_ms = tags.number("RRIntervalTimeNominal") or tags.number("NominalInterval")
    if not rr_interval_ms and rate and rate > 1:
        rr_interval_ms = 60_000 / rate
    trigger_ms = tags.number("NominalCardiacTriggerDelayTime", "TriggerTime")
    phase_count = (
        tags.integer("CardiacNumberOfImages")
        or tags.integer(tags.private(0x20011017, _PHILIPS), private_vr="SL")
        or (0 if trigger_ms is None else tags.integer("NumberOfTemporalPositions"))
    )
    grid = _grid(tags)
    return Frame(
        instance_uid=own_uid,
        index=index,
        grid=grid,
        number=number,
        acquired_matrix=_acquired_matrix(tags, grid),
        trigger_ms=trigger_ms if trigger_ms is None or abs(trigger_ms) < 1e9 else None,
        acquisition_time_s=_acquisition_time_s(tags),
        temporal_position=tags.integer("TemporalPositionIndex", "TemporalPositionIdentifier")
        % 2**30,
        phase_count=phase_count if 1 < phase_count < 10**6 else 0,
        rr_interval_ms=rr_interval_ms if rr_interval_ms and 50 < rr_interval_ms < 5000 else None,
        retrospective=_is_retrospective(tags),
        radial=tags.text("GeometryOfKSpaceTraversal") == "RADIAL",
        echo_ms=tags.number("EffectiveEchoTime", "EchoTime"),
        inversion_ms=tags.number("InversionTimes", "InversionTime"),
    )


def _grid(tags: Tags) -> Grid:
    shape = tags.integer("Rows"), tags.integer("Columns")
    if min(shape) < 8:
        raise _Unsuitable("the image is too small to show a heart")
    match (
        tags.numbers("PixelSpacing"),
        tags.numbers("ImagePositionPatient"),
        tags.numbers("ImageOrientationPatient"),
    ):
        case (down, across), (x, y, z), (ax, ay, az, dx, dy, dz):
            row, column = (ax, ay, az), (dx, dy, dz)
            skew = abs(math.hypot(*row) - 1) + abs(math.hypot(*column) - 1) + abs(dot(row, column))
            if (
                skew < 0.05
                and math.hypot(x, y, z) < 1e6
                and all(0.001 < s < 100 for s in (down, across))
            ):
                return Grid(shape, (down, across), (x, y, z), (*row, *column))
    raise _Unusable("the image's position, orientation or pixel spacing is missing or impossible")


def _acquired_matrix(tags: Tags, grid: Grid) -> tuple[int, int] | None:
    """The stated matrix, counted over the stored field of view.

    Philips counts over a rectangular field of view, and then pads the image to a square.
    """
    matrix = stated_matrix(tags)
    direction = tags.text("InPlanePhaseEncodingDirection")[:3]
    phase_share = (tags.number("PercentPhaseFieldOfView") or 0) / 100
    is_philips = "philips" in tags.text("Manufacturer").lower()
    if not (matrix and is_philips and direction in ("ROW", "COL") and 0.1 < phase_share < 10):
        return matrix
    height_mm, width_mm = grid.field_of_view_mm
    stretch = height_mm / width_mm * (phase_share if direction == "ROW" else 1 / phase_share)
    return round(matrix[0] * max(stretch, 1)), round(matrix[1] / min(stretch, 1))


def stated_matrix(tags: Tags) -> tuple[int, int] | None:
    """The samples measured down the rows and across the columns, as the header gives them."""
    frequency = tags.integer("MRAcquisitionFrequencyEncodingSteps")
    phase = tags.integer("MRAcquisitionPhaseEncodingStepsInPlane")
    direction = tags.text("InPlanePhaseEncodingDirection")[:3]
    matrix = tags.numbers("AcquisitionMatrix")
    rows, columns = (matrix[1] or matrix[3], matrix[0] or matrix[2]) if len(matrix) == 4 else (0, 0)
    if not (frequency or (rows and columns)):
        frequency, phase = (
            tags.integer(tags.private(tag, _GE_IMAGE), private_vr="FL")
            for tag in (0x00271060, 0x00271061)
        )
    if frequency and phase and direction in ("ROW", "COL"):
        rows, columns = (frequency, phase) if direction == "ROW" else (phase, frequency)
    return (int(rows), int(columns)) if 1 <= rows < 2**16 and 1 <= columns < 2**16 else None


def _acquisition_time_s(tags: Tags) -> float | None:
    for text in (
        tags.text("FrameAcquisitionDateTime")[8:],
        tags.text("AcquisitionTime"),
        tags.text("AcquisitionDateTime")[8:],
    ):
        if clock := _TIME_OF_DAY.match(text):
            return int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    return None


def _is_retrospective(tags: Tags) -> bool | None:
    technique = tags.text("CardiacSynchronizationTechnique")
    if technique in ("PROSPECTIVE", "REALTIME"):
        return False
    philips = tags.text(tags.private(0x20011010, _PHILIPS))
    return True if "RETRO" in technique + philips + tags.text("ImageType") else None
