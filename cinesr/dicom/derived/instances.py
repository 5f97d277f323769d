"""Writes an enhanced slice as derived instances, whose UIDs and bytes are deterministic."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from io import BytesIO
from typing import Self

from pydicom import Dataset, dcmread, uid

from cinesr.arrays import Stored
from cinesr.dicom.cine.decoding import Sources, frames_by_instance
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived import attributes, multiframe, uids
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import Frame
from cinesr.dicom.headers.read_header import patient_identity_hash, series_key
from cinesr.dicom.io.dataset import tag_of
from cinesr.dicom.io.instance import Instance
from cinesr.dicom.io.pixel_format import PixelFormat
from cinesr.dicom.io.writer import (
    CachingCopier,
    Encoded,
    element_header,
    encode,
    join,
    preamble_and_meta,
)

Frames = Stored | Sequence[Stored]
"""(frames, rows, columns). It is read a frame at a time, so it need not be in memory."""


@dataclass(frozen=True, eq=False)
class _Pixels:
    """The frames of one derived instance, which `element` encodes as Pixel Data."""

    stored: Frames
    phases: Sequence[int]
    shape: tuple[int, int]
    pixel_format: PixelFormat

    def element(self) -> Iterator[bytes | memoryview]:
        dtype = self.pixel_format.dtype
        size = len(self.phases) * math.prod(self.shape) * dtype.itemsize
        vr = "OB" if dtype.itemsize == 1 else "OW"
        yield element_header(tag_of("PixelData"), vr, size + size % 2)
        for phase in self.phases:
            yield self.stored[phase].astype(dtype, order="C", copy=False).data.cast("B")
        yield bytes(size % 2)


@dataclass(frozen=True, eq=False)
class DerivedHeader:
    """A derived instance without its pixels."""

    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    source_instance_uid: str
    instance_number: int
    encoded_header: bytes  # the file, up to the pixel data

    def with_final_uids(self, series_digest: str, slice_digest: str) -> Self:
        """This draft under its final UIDs, which are as long as the draft UIDs."""
        series_uid = uids.final_series_uid(self.series_instance_uid, series_digest)
        own_uid = uids.final_instance_uid(self.sop_instance_uid, series_digest, slice_digest)
        encoded = self.encoded_header
        encoded = encoded.replace(self.series_instance_uid.encode(), series_uid.encode())
        encoded = encoded.replace(self.sop_instance_uid.encode(), own_uid.encode())
        return replace(
            self, series_instance_uid=series_uid, sop_instance_uid=own_uid, encoded_header=encoded
        )


@dataclass(frozen=True, eq=False)
class DerivedInstance(DerivedHeader):
    """A derived instance, whose pixels are encoded as they are read."""

    _pixels: _Pixels

    def header(self) -> DerivedHeader:
        return DerivedHeader(
            **{field.name: getattr(self, field.name) for field in fields(DerivedHeader)}
        )

    def parts(self) -> Iterator[bytes | memoryview]:
        """A whole file, in Explicit VR Little Endian, in pieces no larger than a frame."""
        yield self.encoded_header
        yield from self._pixels.element()

    @property
    def data(self) -> bytes:
        return b"".join(self.parts())

    def dataset(self) -> Dataset:
        return dcmread(BytesIO(self.data))


def derive_slice(
    slice_: Slice, stored: Frames, sources: Sources, provenance: Provenance, classic: bool = False
) -> Iterator[DerivedInstance]:
    """The derived instances for `stored`, whose frames are in the slice's order.

    They have draft UIDs (see `uids.py`), and are of the source's kind, or classic MR images if
    `classic`. A multi-frame instance that holds a whole stack gives one instance a slice, so no
    step needs the whole stack in memory.
    """
    shape = stored[0].shape
    copier = CachingCopier(provenance.keep_private_tags)
    for instance, phases in frames_by_instance(slice_, sources):
        as_multi_frame = instance.is_multi_frame and not classic
        for its_phases in [phases] if as_multi_frame else [[phase] for phase in phases]:
            frames = [slice_.frames[phase] for phase in its_phases]
            if as_multi_frame:
                elements = multiframe.derived_header(instance, frames, shape, provenance)
            else:
                elements = _classic_header(instance, frames[0], shape, provenance, copier)
            pixels = _Pixels(stored, its_phases, shape, PixelFormat.of(instance.tags))
            yield _build_instance(instance, frames, elements, pixels, provenance, as_multi_frame)


def slice_digest(drafts: Iterable[DerivedInstance]) -> str:
    """The SHA-256 of every byte of a slice's instances, under their draft UIDs."""
    digest = sha256()
    for draft in drafts:
        for part in draft.parts():
            digest.update(part)
    return digest.hexdigest()


def _classic_header(
    instance: Instance,
    frame: Frame,
    shape: tuple[int, int],
    provenance: Provenance,
    copier: CachingCopier,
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


def _build_instance(
    instance: Instance,
    frames: list[Frame],
    elements: Encoded,
    pixels: _Pixels,
    provenance: Provenance,
    as_multi_frame: bool,
) -> DerivedInstance:
    sop_class = instance.sop_class_uid if as_multi_frame else uid.MRImageStorage
    key, first = series_key(instance.tags), min(frames, key=lambda frame: frame.index)
    if provenance.content_based_uids:  # so that no series can ever hold two patients
        key += patient_identity_hash(instance.tags)
    converted = instance.is_multi_frame and not as_multi_frame
    series_uid = uids.draft_series_uid(provenance, key, classic=converted)
    indices = [frame.index for frame in frames]
    own_uid = uids.draft_instance_uid(provenance, key, sop_class, first.instance_uid, indices)
    elements = elements | attributes.compression_history(instance)
    elements |= encode(
        SOPClassUID=sop_class,
        SOPInstanceUID=own_uid,
        SeriesInstanceUID=series_uid,
        Rows=pixels.shape[0],
        Columns=pixels.shape[1],
        BitsStored=pixels.pixel_format.bits_stored,
        HighBit=pixels.pixel_format.bits_stored - 1,
    )
    # Philips states it only in a private tag, which is dropped. A series of 0.1.0 keeps its bytes.
    if first.phase_count and provenance.content_based_uids:
        elements |= encode(CardiacNumberOfImages=first.phase_count)
    if len(frames) < instance.frame_count:
        elements |= encode(InstanceNumber=first.number)
    encoded_header = preamble_and_meta(sop_class, own_uid) + join(elements)
    return DerivedInstance(
        sop_class, own_uid, series_uid, first.instance_uid, first.number, encoded_header, pixels
    )
