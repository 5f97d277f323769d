"""Derived images from Enhanced MR and Legacy Converted Enhanced MR (PS3.3 A.36.2, A.71)."""

from collections.abc import Sequence

from pydicom import uid

from cinesr.dicom.derived import attributes
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import Frame
from cinesr.dicom.headers.read_header import stated_matrix
from cinesr.dicom.io.dataset import Tags, tags_of
from cinesr.dicom.io.instance import Instance
from cinesr.dicom.io.writer import CachingCopier, Encoded, copy, encode

IMAGE_TYPE = "DERIVED\\PRIMARY\\CINE\\RESAMPLED"
_UNASSIGNED = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
)
_STALE_GROUPS = tags_of("DerivationImageSequence PlanePositionSequence FrameDisplayShutterSequence")
# What a converter set aside from the classic images, and would contradict the new top level.
_SUPERSEDED = tags_of("""
    ImageType SeriesDescription ProtocolName SeriesNumber ImageComments ContentQualification
    SeriesInstanceUID SOPInstanceUID SOPClassUID
""")
# Conditional on an ORIGINAL image type. Validators report them as errors in a DERIVED one.
_ORIGINAL_ONLY = tags_of("""
    PulseSequenceName MRAcquisitionType EchoPulseSequence MultipleSpinEcho MultiPlanarExcitation
    PhaseContrast TimeOfFlightContrast ArterialSpinLabelingContrast SteadyStatePulseSequence
    EchoPlanarPulseSequence SaturationRecovery SpectrallySelectedSuppression OversamplingPhase
    GeometryOfKSpaceTraversal RectilinearPhaseEncodeReordering SegmentedKSpaceTraversal
    CoverageOfKSpace NumberOfKSpaceTrajectories BulkMotionCompensationTechnique
    BulkMotionSignalSource CardiacRRIntervalSpecified IntervalsAcquired IntervalsRejected
""")
_NOT_CLASSIC = tags_of("""
    FrameLaterality AcquisitionContextSequence FrameIncrementPointer LUTLabel RescaleType
    InversionTime
""")


def derived_header(
    instance: Instance, frames: Sequence[Frame], shape: tuple[int, int], provenance: Provenance
) -> Encoded:
    """The header of one instance of the source's class that holds `frames`, all at one position."""
    tags = instance.tags
    source_series = encode(
        SeriesInstanceUID=tags.text("SeriesInstanceUID"),
        ReferencedSOPSequence=[attributes.reference(instance, frames[0])],
    )
    per_frame = [
        _groups(instance.frame_groups[frame.index], frame, shape, provenance)
        | encode(
            PlanePositionSequence=[
                encode(ImagePositionPatient=frame.grid.resized(shape).origin_mm)
            ],
            DerivationImageSequence=[attributes.derivation(instance, frame, shape, provenance)],
        )
        for frame in frames
    ]
    elements = attributes.inherited(
        tags.without(_ORIGINAL_ONLY), provenance, CachingCopier(provenance.keep_private_tags)
    )
    # Some archives repeat the geometry at the top level, where viewers then look first.
    geometry = attributes.geometry(frames[0], shape)
    elements |= {tag: element for tag, element in geometry.items() if tag in tags}
    if "ComplexImageComponent" in tags:  # MIXED, where other components came with the magnitude
        elements |= encode(ComplexImageComponent="MAGNITUDE")
    return elements | encode(
        ImageType=IMAGE_TYPE,
        ContentQualification="RESEARCH",
        NumberOfFrames=len(frames),
        SourceImageEvidenceSequence=[
            encode(
                StudyInstanceUID=tags.text("StudyInstanceUID"),
                ReferencedSeriesSequence=[source_series],
            )
        ],
        SharedFunctionalGroupsSequence=[
            _groups(instance.shared_groups, frames[0], shape, provenance)
        ],
        PerFrameFunctionalGroupsSequence=per_frame,
    )


def _groups(groups: Tags, frame: Frame, shape: tuple[int, int], provenance: Provenance) -> Encoded:
    private = provenance.keep_private_tags
    elements = copy(groups.without(_STALE_GROUPS), private)
    for keyword, changes in (
        ("PixelMeasuresSequence", encode(PixelSpacing=frame.grid.resized(shape).spacing_mm)),
        ("MRImageFrameTypeSequence", encode(FrameType=IMAGE_TYPE)),
    ):
        if keyword in groups:
            elements |= encode(**{keyword: [copy(groups.item(keyword), private) | changes]})
    for keyword in _UNASSIGNED:
        if keyword in groups:
            kept = groups.item(keyword).without(attributes.STALE_TAGS | _SUPERSEDED)
            elements |= encode(**{keyword: [copy(kept, private)]})
    return elements


def as_classic(instance: Instance, frame: Frame) -> tuple[Tags, Encoded]:
    """One frame's attributes that a classic image has too, and those that it names otherwise."""
    tags = instance.frame_tags(frame.index)
    # Multi-frame attributes were all given elements from 9000 up.
    kept = {tag: e for tag, e in tags.elements.items() if tag & 0xF000 != 0x9000}
    classic = Tags(kept).without(_NOT_CLASSIC) | instance.tags.only(_SUPERSEDED)
    defaults = _required(tags, frame)
    converted = {tag: e for tag, e in defaults.items() if not classic.value(tag)[1]}
    if instance.sop_class_uid == uid.EnhancedMRImageStorage:
        converted |= _timing_and_matrix(tags, frame)
    return classic, converted | encode(InstanceNumber=frame.number)


def _required(tags: Tags, frame: Frame) -> Encoded:
    """What the MR Image module (PS3.3 C.8.3.1) requires, for use where the source lacks it."""
    steady = tags.text("SteadyStatePulseSequence") not in ("", "NONE")
    return encode(
        ScanningSequence="SE" if tags.text("EchoPulseSequence") == "SPIN" else "GR",
        SequenceVariant="SS" if steady else "NONE",
        ScanOptions="" if frame.trigger_ms is None else "CG",
        MRAcquisitionType="",
        RepetitionTime="",
        EchoTime="" if frame.echo_ms is None else frame.echo_ms,
        EchoTrainLength="",
        SliceThickness="",
    )


def _timing_and_matrix(tags: Tags, frame: Frame) -> Encoded:
    elements = encode(SequenceName=tags.value("PulseSequenceName")[1])
    if frame.trigger_ms is not None:
        elements |= encode(TriggerTime=frame.trigger_ms, ScanOptions="CG")
    if frame.rr_interval_ms:
        elements |= encode(
            NominalInterval=round(frame.rr_interval_ms),
            HeartRate=round(60_000 / frame.rr_interval_ms),
        )
    if len(started := tags.text("FrameAcquisitionDateTime")) > 8:
        time = started[8:].replace("-", "+").partition("+")[0]
        elements |= encode(AcquisitionDate=started[:8], AcquisitionTime=time)
    direction = tags.text("InPlanePhaseEncodingDirection")[:3]
    if (stated := stated_matrix(tags)) and direction in ("ROW", "COL"):
        rows, columns = stated
        matrix = [0, rows, columns, 0] if direction == "ROW" else [columns, 0, 0, rows]
        elements |= encode(AcquisitionMatrix=matrix, InPlanePhaseEncodingDirection=direction)
    return elements
