"""What a derived image of any kind takes from its source, drops, and says of its making."""

from functools import lru_cache

from pydicom import uid
from pydicom.charset import encode_string

from cinesr.dicom.derived.naming import derived_series_number, series_prefix
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import SOFTWARE, Frame
from cinesr.dicom.io.dataset import Tags, tags_of
from cinesr.dicom.io.instance import Instance
from cinesr.dicom.io.writer import CachingCopier, Encoded, copy, encode

NOTICE = "Research use only, not for diagnosis: sharpened by a neural network (cinesr)."

# True of the source instance or of its grid, but not of ours.
STALE_TAGS = tags_of("""
    InstanceCreationDate InstanceCreationTime InstanceCreatorUID InstanceCoercionDateTime
    RetrieveAETitle InstanceAvailability RelatedSeriesSequence ConversionSourceAttributesSequence
    SourceImageSequence SourceImageEvidenceSequence DerivationDescription DerivationCodeSequence
    SmallestImagePixelValue LargestImagePixelValue SmallestPixelValueInSeries
    LargestPixelValueInSeries PixelPaddingValue PixelPaddingRangeLimit PixelAspectRatio
    IconImageSequence PlanarConfiguration NumberOfFrames SharedFunctionalGroupsSequence
    PerFrameFunctionalGroupsSequence ExtendedOffsetTable ExtendedOffsetTableLengths
    EncapsulatedPixelDataValueTotalLength MACParametersSequence EncryptedAttributesSequence
    ConcatenationUID SOPInstanceUIDOfConcatenationSource InConcatenationNumber
    InConcatenationTotalNumber ConcatenationFrameOffsetNumber RepresentativeFrameNumber
    ShutterShape ShutterLeftVerticalEdge ShutterRightVerticalEdge ShutterUpperHorizontalEdge
    ShutterLowerHorizontalEdge CenterOfCircularShutter RadiusOfCircularShutter
    VerticesOfThePolygonalShutter ContributingEquipmentSequence
""")
_ALWAYS_LOSSY = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)


def inherited(tags: Tags, provenance: Provenance, copier: CachingCopier) -> Encoded:
    """The source's attributes that still hold, with the series renamed and the notice added."""
    kept = {
        tag: element
        for tag, element in tags.elements.items()
        # Groups 5000 to 60FF are curves and overlays, which lie on the old grid.
        if tag not in STALE_TAGS and 0x00080000 <= tag < 0x50000000
    }
    marker = series_prefix(provenance.marker, provenance.generation)
    encodings = tags.encodings()
    number = derived_series_number(tags.integer("SeriesNumber"), provenance.generation)
    elements = copier(Tags(kept)) | encode(
        SeriesDescription=_prefixed(marker, tags, "SeriesDescription", encodings, 64),
        ProtocolName=_prefixed(marker, tags, "ProtocolName", encodings, 64),
        ImageComments=_prefixed(NOTICE, tags, "ImageComments", encodings, 10_240),
        SeriesNumber=number,
        ContributingEquipmentSequence=_equipment(tags, provenance),
    )
    if "ContentQualification" in tags:
        elements |= encode(ContentQualification="RESEARCH")
    return elements


def geometry(frame: Frame, shape: tuple[int, int]) -> Encoded:
    grid = frame.grid.resized(shape)
    return encode(ImagePositionPatient=grid.origin_mm, PixelSpacing=grid.spacing_mm)


def reference(instance: Instance, frame: Frame) -> Encoded:
    return encode(
        ReferencedSOPClassUID=instance.sop_class_uid,
        ReferencedSOPInstanceUID=frame.instance_uid.encode("latin-1"),
    )


def derivation(
    instance: Instance, frame: Frame, shape: tuple[int, int], provenance: Provenance
) -> Encoded:
    source = reference(instance, frame) | _source_purpose(frame.grid.shape == shape)
    if instance.is_multi_frame:
        source |= encode(ReferencedFrameNumber=frame.index + 1)
    return _derivation_method(provenance) | encode(SourceImageSequence=[source])


def compression_history(instance: Instance) -> Encoded:
    """Lossy Image Compression, for a source whose lossy codec did not set it."""
    return encode(LossyImageCompression="01") if instance.transfer_syntax in _ALWAYS_LOSSY else {}


def _code(value: str, meaning: str) -> list[Encoded]:
    return [encode(CodeValue=value, CodingSchemeDesignator="DCM", CodeMeaning=meaning)]


@lru_cache
def _source_purpose(same_grid: bool) -> Encoded:
    return encode(
        PurposeOfReferenceCodeSequence=_code(
            "121322", "Source image for image processing operation"
        ),
        SpatialLocationsPreserved="YES" if same_grid else "NO",
    )


@lru_cache
def _derivation_method(provenance: Provenance) -> Encoded:
    denoise = "" if provenance.denoise is None else f", denoise {provenance.denoise:g}"
    return encode(
        DerivationDescription=(
            f"{SOFTWARE} {provenance.version}: super-resolution by a neural network, "
            f"{provenance.scale:g} times the acquired resolution{denoise}"
        ),
        DerivationCodeSequence=_code("113085", "Spatial resampling"),
    )


@lru_cache
def _own_equipment(provenance: Provenance) -> tuple[Encoded, Encoded]:
    """The purpose of the scanner's entry, and this software's whole entry."""
    return encode(PurposeOfReferenceCodeSequence=_code("109101", "Acquisition Equipment")), encode(
        Manufacturer=SOFTWARE,
        ManufacturerModelName=SOFTWARE,
        SoftwareVersions=f"{provenance.version}\\{provenance.weights_sha256}",
        ContributionDescription=f"Weights with SHA-256 {provenance.weights_sha256}",
        PurposeOfReferenceCodeSequence=_code("109102", "Processing Equipment"),
    )


def _equipment(tags: Tags, provenance: Provenance) -> list[Encoded]:
    acquisition, software = _own_equipment(provenance)
    names = "Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "SoftwareVersions"
    scanner = {name: tags.value(name)[1] for name in names if tags.text(name)}
    earlier = [copy(item) for item in tags.items("ContributingEquipmentSequence")]
    return [*earlier, encode(**{"Manufacturer": b"Unknown", **scanner}) | acquisition, software]


def _prefixed(prefix: str, tags: Tags, keyword: str, encodings: list[str], limit: int) -> bytes:
    """The bytes of `prefix` and then the source's text, cut between characters."""
    start = prefix.encode("ascii", "replace")
    whole = (start + b" " + tags.value(keyword)[1].strip(b" \0")).rstrip()
    if len(whole) <= limit:
        return whole
    # Validators and older archives count bytes where the standard counts characters.
    text = tags.decoded_text(keyword, encodings).replace("\ufffd", "?")[: limit - len(start) - 1]
    while text and len(whole := start + b" " + encode_string(text, encodings)) > limit:
        text = text[: -max(1, (len(whole) - limit) // 4)]
    return whole if text else start
