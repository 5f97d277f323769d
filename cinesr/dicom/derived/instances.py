"""Writes an enhanced slice as derived instances, whose UIDs and bytes are deterministic."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from io import BytesIO

from pydicom import Dataset, dcmread, uid

from cinesr.arrays import Stored
from cinesr.dicom.cine.decoding import Sources, by_instance
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived import attributes, multiframe
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import Frame
from cinesr.dicom.headers.read_header import identity, series_key
from cinesr.dicom.io.dataset import tag_of
from cinesr.dicom.io.instance import Instance
from cinesr.dicom.io.pixel_format import PixelFormat
from cinesr.dicom.io.writer import Copier, Encoded, element_start, encode, file_start, join

Frames = Stored | Sequence[Stored]
"""(frames, rows, columns). It is read a frame at a time, so it need not be in memory."""


@dataclass(frozen=True, eq=False)
class _Pixels:
    stored: Frames
    places: Sequence[int]
    shape: tuple[int, int]
    form: PixelFormat

    def element(self) -> Iterator[bytes | memoryview]:
        dtype = self.form.dtype
        size = len(self.places) * math.prod(self.shape) * dtype.itemsize
        vr = "OB" if dtype.itemsize == 1 else "OW"
        yield element_start(tag_of("PixelData"), vr, size + size % 2)
        for place in self.places:
            yield self.stored[place].astype(dtype, order="C", copy=False).data.cast("B")
        yield bytes(size % 2)


@dataclass(frozen=True, eq=False)
class Head:
    """A derived instance without its pixels."""

    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    source_instance_uid: str
    instance_number: int
    start: bytes  # up to the pixel data


@dataclass(frozen=True, eq=False)
class DerivedInstance(Head):
    _pixels: _Pixels

    def head(self) -> Head:
        return Head(**{field.name: getattr(self, field.name) for field in fields(Head)})

    def parts(self) -> Iterator[bytes | memoryview]:
        """A whole file, in Explicit VR Little Endian, in pieces no larger than a frame."""
        yield self.start
        yield from self._pixels.element()

    @property
    def data(self) -> bytes:
        return b"".join(self.parts())

    def dataset(self) -> Dataset:
        return dcmread(BytesIO(self.data))


def derive_slice(
    slice_: Slice, stored: Frames, sources: Sources, provenance: Provenance, classic: bool = False
) -> Iterator[DerivedInstance]:
    """The derived instances for `stored`, whose frames are in the slice's order, as drafts.

    They are of the source's kind, or classic MR images if `classic`. A multi-frame instance that
    holds a whole stack gives one instance a slice, so no step needs the whole stack in memory.
    """
    shape = stored[0].shape
    copier = Copier(provenance.keep_private_tags)
    for instance, places in by_instance(slice_, sources):
        as_multi_frame = instance.is_multi_frame and not classic
        for its_places in [places] if as_multi_frame else [[place] for place in places]:
            frames = [slice_.frames[place] for place in its_places]
            if as_multi_frame:
                elements = multiframe.derived_header(instance, frames, shape, provenance)
            else:
                elements = _classic_header(instance, frames[0], shape, provenance, copier)
            pixels = _Pixels(stored, its_places, shape, PixelFormat.of(instance.tags))
            yield _assemble(instance, frames, elements, pixels, provenance, as_multi_frame)


def _classic_header(
    instance: Instance, frame: Frame, shape: tuple[int, int], provenance: Provenance, copier: Copier
) -> Encoded:
    tags = instance.tags
    converted: Encoded = {}
    if instance.is_multi_frame:
        tags, converted = multiframe.as_classic(instance, frame)
    flavour = tags.texts("FrameType")[2:] or tags.texts("ImageType")[2:] or ["OTHER"]
    return (
        attributes.inherited(tags, provenance, copier)
        | converted
        | attributes.derivation(instance, frame, shape, provenance)
        | attributes.geometry(frame, shape)
        | encode(ImageType="\\".join(["DERIVED", "SECONDARY", *flavour]))
    )


def _assemble(
    instance: Instance,
    frames: list[Frame],
    elements: Encoded,
    pixels: _Pixels,
    provenance: Provenance,
    as_multi_frame: bool,
) -> DerivedInstance:
    sop_class = instance.sop_class_uid if as_multi_frame else uid.MRImageStorage
    key, first = series_key(instance.tags), min(frames, key=lambda frame: frame.index)
    if provenance.sealed:  # so that no series can hold two patients, whatever was forgotten
        key += identity(instance.tags)
    series_uid = provenance.series_uid(key, classic=instance.is_multi_frame and not as_multi_frame)
    own_uid = provenance.uid(key, sop_class, first.instance_uid, [frame.index for frame in frames])
    elements = elements | attributes.compression_history(instance)
    elements |= encode(
        SOPClassUID=sop_class,
        SOPInstanceUID=own_uid,
        SeriesInstanceUID=series_uid,
        Rows=pixels.shape[0],
        Columns=pixels.shape[1],
        BitsStored=pixels.form.bits_stored,
        HighBit=pixels.form.bits_stored - 1,
    )
    # Philips states it only in a private tag, which is dropped. A series of 0.1.0 keeps its bytes.
    if first.phase_count and provenance.sealed:
        elements |= encode(CardiacNumberOfImages=first.phase_count)
    if len(frames) < instance.frame_count:
        elements |= encode(InstanceNumber=first.number)
    start = file_start(sop_class, own_uid) + join(elements)
    return DerivedInstance(
        sop_class, own_uid, series_uid, first.instance_uid, first.number, start, pixels
    )
