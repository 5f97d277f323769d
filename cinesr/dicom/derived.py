"""Writes an enhanced slice as derived instances, whose UIDs and bytes are deterministic."""

from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO

from pydicom import Dataset, dcmread, uid

from cinesr.dicom import attributes, multiframe
from cinesr.dicom.encoding import Copier, Encoded, element_start, encode, file_start, join
from cinesr.dicom.header import Frame
from cinesr.dicom.instance import Instance
from cinesr.dicom.pixels import Sources, by_instance
from cinesr.dicom.provenance import Provenance
from cinesr.dicom.reading import series_key
from cinesr.dicom.slices import Slice
from cinesr.dicom.stored import PixelFormat, Stored
from cinesr.dicom.tags import tag_of


@dataclass(frozen=True)
class DerivedInstance:
    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    source_instance_uid: str
    instance_number: int
    data: bytes
    """A whole file, in Explicit VR Little Endian."""

    def dataset(self) -> Dataset:
        return dcmread(BytesIO(self.data))


def derive_slice(
    slice_: Slice, stored: Stored, sources: Sources, provenance: Provenance, classic: bool = False
) -> Iterator[DerivedInstance]:
    """The derived instances for `stored`, which is (frames, rows, columns) in the slice's order.

    They are of the source's kind, or classic MR images if `classic`. A multi-frame instance that
    holds a whole stack gives one instance a slice, so no step needs the whole stack in memory.
    """
    shape = stored.shape[1], stored.shape[2]
    copier = Copier(provenance.keep_private_tags)
    for instance, places in by_instance(slice_, sources):
        as_multi_frame = instance.is_multi_frame and not classic
        for its_places in [places] if as_multi_frame else [[place] for place in places]:
            frames = [slice_.frames[place] for place in its_places]
            if as_multi_frame:
                elements = multiframe.derived_header(instance, frames, shape, provenance)
            else:
                elements = _classic_header(instance, frames[0], shape, provenance, copier)
            pixels = stored[its_places[0]] if len(its_places) == 1 else stored[its_places]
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
    pixels: Stored,
    provenance: Provenance,
    as_multi_frame: bool,
) -> DerivedInstance:
    sop_class = instance.sop_class_uid if as_multi_frame else uid.MRImageStorage
    key, first = series_key(instance.tags), min(frames, key=lambda frame: frame.index)
    series_uid = provenance.series_uid(key, classic=instance.is_multi_frame and not as_multi_frame)
    own_uid = provenance.uid(key, sop_class, first.instance_uid, [frame.index for frame in frames])
    form = PixelFormat.of(instance.tags)
    elements = elements | attributes.compression_history(instance)
    elements |= encode(
        SOPClassUID=sop_class,
        SOPInstanceUID=own_uid,
        SeriesInstanceUID=series_uid,
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        BitsStored=form.bits_stored,
        HighBit=form.bits_stored - 1,
    )
    if len(frames) < instance.frame_count:
        elements |= encode(InstanceNumber=first.number)
    body = pixels.astype(form.dtype, order="C", copy=False).data.cast("B")
    padding = bytes(len(body) % 2)
    vr = "OB" if form.bits_allocated == 8 else "OW"
    pixels_start = element_start(tag_of("PixelData"), vr, len(body) + len(padding))
    data = b"".join([file_start(sop_class, own_uid), join(elements), pixels_start, body, padding])
    return DerivedInstance(sop_class, own_uid, series_uid, first.instance_uid, first.number, data)
