"""Opens an instance: its header is parsed, and its pixels are left where they are."""

import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, uid
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset

from cinesr.dicom import limits
from cinesr.dicom.errors import InputError, NotDicomError
from cinesr.dicom.io.dataset import Tags, is_private, tag_of, tags_of
from cinesr.dicom.io.deflated import SeekPoints, inflated
from cinesr.dicom.io.parser import split
from cinesr.dicom.io.writer import preamble_and_meta

NATIVE_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)
TRANSFER_SYNTAXES = (
    *NATIVE_SYNTAXES,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.HTJ2K,
    uid.JPEGBaseline8Bit,
    uid.JPEGExtended12Bit,
)
"""What can be decoded, lossless first."""
MULTI_FRAME_CLASSES = (uid.EnhancedMRImageStorage, uid.LegacyConvertedEnhancedMRImageStorage)
MR_CLASSES = (uid.MRImageStorage, *MULTI_FRAME_CLASSES)

_FIRST_BYTES, _HEADER_BYTES = 1 << 14, limits.MAX_MIB_PER_HEADER << 20
_SOP_CLASS, _PIXEL_DATA = tag_of("SOPClassUID"), tag_of("PixelData")
_LAST_IDENTIFYING_TAG = 0x0020FFFF  # patient, study, series and equipment all come before it
# These functional groups are sequences in a classic image too; the others only wrap attributes.
_CLASSIC_SEQUENCES = tags_of("""
    ReferencedImageSequence ConversionSourceAttributesSequence RealWorldValueMappingSequence
    ContrastBolusUsageSequence MRSpatialSaturationSequence
""")
_INSTANCE_ONLY = tags_of("""
    SpecificCharacterSet Rows Columns SamplesPerPixel PhotometricInterpretation BitsAllocated
    BitsStored HighBit PixelRepresentation
""")


@dataclass(frozen=True)
class Instance:
    """An opened SOP instance: its parsed header, and where its pixel data lies."""

    tags: Tags
    meta: Tags
    transfer_syntax: str
    content: Path | bytes
    start: int  # of the data set in `content`
    pixels_at: int | None = None  # in the data set, once inflated
    pixels_length: int = 0  # as declared

    @property
    def sop_class_uid(self) -> str:
        return self.tags.text("SOPClassUID") or self.meta.text("MediaStorageSOPClassUID")

    @property
    def is_multi_frame(self) -> bool:
        # By class: de-identified classic images can carry a stray functional group.
        return self.sop_class_uid in MULTI_FRAME_CLASSES

    @property
    def frame_count(self) -> int:
        return self.tags.integer("NumberOfFrames") or 1

    @property
    def frame_bytes(self) -> int:
        tags = self.tags
        samples = (
            tags.integer("Rows") * tags.integer("Columns") * (tags.integer("SamplesPerPixel") or 1)
        )
        return samples * tags.integer("BitsAllocated") // 8

    @cached_property
    def shared_groups(self) -> Tags:
        return self.tags.item("SharedFunctionalGroupsSequence")

    @cached_property
    def frame_groups(self) -> list[Tags]:
        return self.tags.items("PerFrameFunctionalGroupsSequence")

    def frame_tags(self, index: int) -> Tags:
        """All that describes one frame, at one level, as in a classic image."""
        return (
            self._shared | _flatten_groups(self.frame_groups[index])
            if self.is_multi_frame
            else self.tags
        )

    @contextmanager
    def pixel_stream(self) -> Iterator[BinaryIO]:
        """A stream that stands at the first byte of the pixel data."""
        assert self.pixels_at is not None
        with _open(self.content) as stream:
            if self.transfer_syntax == uid.DeflatedExplicitVRLittleEndian:
                stream.seek(self.start)
                length = self.pixels_at + self.frame_count * self.frame_bytes
                stream = inflated(stream, length, self._seek_points)
            stream.seek(self.pixels_at)
            yield stream

    @cached_property
    def _seek_points(self) -> SeekPoints:
        """Places to resume inflating, so that a deflated stack is not read anew for each slice."""
        return {}

    @cached_property
    def _shared(self) -> Tags:
        return self.tags | _flatten_groups(self.shared_groups)


Source = Path | bytes | Dataset | Instance
"""A file, the bytes of one, a data set, or one of these that is already open."""


def open_instance(source: Source) -> Instance:
    if isinstance(source, Instance):
        return source
    content = to_bytes(source) if isinstance(source, Dataset) else source
    with _open(content) as stream:
        opening = stream.read(132)
        marked = opening[128:] == b"DICM"
        # Older archives store a bare data set, which starts with group 2 or 8.
        if marked or opening[:2] in (b"\2\0", b"\x08\0"):
            with suppress(struct.error, RecursionError, InputError):
                instance = _read(stream, content, 132 if marked else 0)
                if instance.sop_class_uid:
                    return instance
    if marked:
        raise InputError("the DICOM header is damaged or cut short")
    raise NotDicomError("this is not a DICOM file")


def to_bytes(dataset: Dataset) -> bytes:
    """Encodes a data set as a file, in its own transfer syntax unless that is the deflated one."""
    syntax = getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID")
    if not syntax or syntax == uid.DeflatedExplicitVRLittleEndian:
        syntax = uid.ExplicitVRLittleEndian
    stream = DicomBytesIO()
    stream.is_implicit_VR = syntax == uid.ImplicitVRLittleEndian
    stream.is_little_endian = syntax != uid.ExplicitVRBigEndian
    try:
        stream.write(preamble_and_meta("", "", syntax))
        write_dataset(stream, dataset)
    except Exception as error:
        raise InputError("a data set holds a value that cannot be encoded as DICOM") from error
    return stream.getvalue()


def silence_pydicom() -> None:
    """Stops pydicom's remarks on malformed values, which quote them and so can name a patient."""
    warnings.filterwarnings("ignore", module=r"pydicom(\.|$)|cinesr\.dicom\.")
    logging.getLogger("pydicom").setLevel(logging.CRITICAL)


@contextmanager
def _open(content: Path | bytes) -> Iterator[BinaryIO]:
    if isinstance(content, bytes):
        yield BytesIO(content)
        return
    try:
        with content.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"the file cannot be read ({error.strerror})") from error


def _read(stream: BinaryIO, content: Path | bytes, meta_at: int) -> Instance:
    """Reads ever more of a file until it has the header, and so leaves most pixels unread."""
    stream.seek(0)
    head = stream.read(-1 if isinstance(content, bytes) else _FIRST_BYTES)
    elements, start = split(head, meta_at, stop=lambda tag, *_: tag >> 16 != 2)
    meta, at = Tags(elements), start
    syntax = meta.text("TransferSyntaxUID") or uid.ImplicitVRLittleEndian
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        stream.seek(start)
        stream = inflated(stream, _HEADER_BYTES)
        head, at = stream.read(_FIRST_BYTES), 0
    while True:
        with suppress(struct.error):
            tags, ending = _split_header(head, at, syntax)
            if ending:
                pixels = ending[1:] if ending[0] == _PIXEL_DATA else (None, 0)
                return Instance(tags, meta, syntax, content, start, *pixels)
        if len(head) >= _HEADER_BYTES or not (more := stream.read(len(head))):
            return Instance(_split_header(head, at, syntax)[0], meta, syntax, content, start)
        head += more


def _split_header(head: bytes, at: int, syntax: str) -> tuple[Tags, tuple[int, int, int] | None]:
    """The header and, if `head` reaches it, the next element's tag, value position and length.

    Any object but an MR image is only named, so its document, spectra or raw data stay unread.
    """
    ending, is_mr = None, True

    def ends(tag: int, value_at: int, length: int) -> bool:
        nonlocal ending, is_mr
        if tag == _SOP_CLASS:
            stated = head[value_at : value_at + length].decode("latin-1").strip(" \0")
            is_mr = not stated or stated in MR_CLASSES
        zeros = not (tag or length)  # as a crash leaves at the end of a file
        if tag == _PIXEL_DATA or zeros or (not is_mr and tag > _LAST_IDENTIFYING_TAG):
            ending = tag, value_at, length
        return ending is not None

    # The first element tells whether VRs are implicit: some files name the wrong syntax.
    elements, _ = split(head, at, little=syntax != uid.ExplicitVRBigEndian, stop=ends)
    vr, names = (tags := Tags(elements)).value("SpecificCharacterSet")
    if names and (vr not in ("CS", "SH", "LO") or b"\0" in names.rstrip(b" \0")):
        raise InputError("the character set is damaged")  # no reader could open a derived image
    return tags, ending


def _flatten_groups(groups: Tags) -> Tags:
    flat = Tags()
    for tag, element in groups.elements.items():
        if tag in _CLASSIC_SEQUENCES:
            flat.elements[tag] = element
        elif is_private(tag):  # vendors repeat standard attributes here, with other meanings
            inner = groups.item(tag).elements
            flat.elements |= {key: value for key, value in inner.items() if is_private(key)}
        else:
            flat.elements |= groups.item(tag).elements
    return flat.without(_INSTANCE_ONLY)
