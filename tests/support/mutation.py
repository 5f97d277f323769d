"""Seeded damage to headers, and the path that each damaged cine must survive."""

import copy
import random
import warnings
from functools import cache

from pydicom import uid
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.pixels import get_encoder
from pydicom.tag import Tag

from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.cine.selection import ALL_VIEWS
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived.instances import derive_slice
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import Header
from cinesr.dicom.headers.read_header import read_header
from cinesr.dicom.io.instance import open_instance, silence_pydicom, to_bytes
from cinesr.dicom.io.writer import preamble_and_meta
from cinesr.errors import CinesrError
from cinesr.offline.catalogue import catalogue
from cinesr.offline.inspection import inspect_series
from cinesr.offline.stack_matrix import StackMatrices
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_stored
from tests.support import variants

PROVENANCE = Provenance("0", "0" * 64, 2)
TEXTS = (
    "",
    "0",
    "-1",
    "1",
    "65535",
    "2147483647",
    "1e308",
    "-1e308\\1e308",
    "1e-320",
    "nan",
    "inf",
    "0.002\\99",
    "0\\0\\0",
    "1e5\\1e5\\1e5",
    "0\\0\\0\\0\\0\\0",
    "\\",
    "\0",
    "../../x",
    "\x1b[2J\n",
    "\xff\xfe\xe9",
    "ISO 2022 IR 87",
    "ISO_IR 192",
    "MONOCHROME1",
    "9" * 400,
    "\xe9" * 70,
)
VRS = "US", "SS", "UL", "FD", "DS", "IS", "CS", "LO", "UI", "SQ", "UN", "OB"
OPTIONAL = """
    RescaleSlope RescaleIntercept PixelPaddingValue NumberOfFrames AcquisitionTime InversionTime
    ImageComments ContributingEquipmentSequence NumberOfTemporalPositions SpecificCharacterSet
""".split()  # noqa: SIM905


@cache
def originals():
    def cine():
        return Phantom(slices=1, phases=3, matrix=(32, 32)).datasets()

    def stored_as(syntax):
        images = cine()
        for image in images:
            if syntax.is_compressed:
                frame = get_encoder(syntax).encode(image)
                image.add_new("PixelData", "OB", encapsulate([frame]))
            image.file_meta.TransferSyntaxUID = syntax
        return images

    syntaxes = uid.ImplicitVRLittleEndian, uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless
    return [
        cine(),
        cine(),
        *map(stored_as, syntaxes),
        [variants.enhanced(cine())],
        [variants.legacy_converted(cine())],
    ]


def damaged_files(seed):
    """A cine's files, with the same damage to one of them or to all."""
    chance = random.Random(seed)
    images = copy.deepcopy(chance.choice(originals()))
    damage, damage_seed = chance.choice([_values, _values, _bytes]), chance.random()
    victims = range(len(images)) if chance.random() < 0.6 else [chance.randrange(len(images))]
    return [
        damage(image, random.Random(damage_seed)) if at in victims else to_bytes(image)
        for at, image in enumerate(images)
    ]


def _values(image, chance):
    for _ in range(chance.randint(1, 3)):
        place = image
        while (inner := _items(place)) and chance.random() < 0.7:
            place = chance.choice(inner)
        tag = chance.choice([*place.keys(), *map(tag_for_keyword, OPTIONAL)])
        if chance.random() < 0.2:
            place.pop(tag, None)
        elif tag != Tag("PixelData"):
            vr = chance.choice(VRS) if chance.random() < 0.2 else dictionary_VR(tag)[:2]
            data = chance.choice(TEXTS).encode("latin-1")
            if vr in ("US", "SS", "UL", "FD") and chance.random() < 0.8:
                data = chance.choice([0, 1, 7, 8, 17, 31, 64, 1024, 65535]).to_bytes(2, "little")
                data *= chance.choice([1, 1, 4])
            data += bytes(len(data) % 2)
            place._dict[Tag(tag)] = RawDataElement(Tag(tag), vr, len(data), data, 0, False, True)
    return _written_verbatim(image)


def _items(dataset):
    parsed = (e for e in dataset.values() if not isinstance(e, RawDataElement) and e.VR == "SQ")
    return [item for element in parsed for item in element.value]


def _written_verbatim(image):
    """Saving the data set would convert the damaged values, and refuse them."""
    implicit = image.file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit, True
    stream.write(preamble_and_meta("", "", image.file_meta.TransferSyntaxUID))
    stream.write(_data_set(image, implicit))
    return stream.getvalue()


def _data_set(dataset, implicit):
    stream = DicomBytesIO()
    stream.is_implicit_VR, stream.is_little_endian = implicit, True
    for tag, element in sorted(dataset.items()):
        if element.VR == "SQ" and not isinstance(element, RawDataElement):
            items = [_data_set(item, implicit) for item in element.value]
            data = b"".join(b"\xfe\xff\0\xe0" + len(i).to_bytes(4, "little") + i for i in items)
            element = RawDataElement(tag, "SQ", len(data), data, 0, implicit, True)
        write_data_element(stream, element)
    return stream.getvalue()


def _bytes(image, chance):
    data = bytearray(to_bytes(image))
    header_end = open_instance(bytes(data)).pixels_at + 100  # and the codec's own header
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(128, header_end)
        match chance.randrange(5):
            case 0:
                del data[at : at + chance.choice([1, 4, len(data)])]
            case 1:
                data[at:at] = chance.randbytes(chance.randint(1, 8))
            case 2:
                data[at : at + 4] = chance.choice(
                    [b"\xff\xff\xff\xff", b"\xf0\xff\xff\x7f", bytes(4)]
                )
            case _:
                data[at : at + 1] = chance.randbytes(1)
    return bytes(data)


def survive(seed, model):
    """Runs one case from headers to derived bytes, and returns what became of it.

    Anything raised is a fault: every expected failure is a `CinesrError`.
    """
    files = damaged_files(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # an overflow in numpy
        silence_pydicom()
        found = catalogue(files, ALL_VIEWS)
        said = [reason for _, reason in found.refused]
        outcome = "refused"
        for series in found.series:
            assert Header.from_json(series.plan.header.to_json()) == series.plan.header
            finding = inspect_series(series, StackMatrices([series]))
            said += str(finding).split("\n  ")
            outcome = {"skip": "skipped", "hold": "held"}.get(finding.action, "refused")
            if series.is_ready:
                try:
                    _enhance(series, model)
                    outcome = "enhanced"
                except CinesrError as error:
                    said.append(str(error))
    assert all(sentence.isprintable() for sentence in said), said
    return outcome


def _enhance(series, model):
    for slice_, instances in series.opened_slices():
        assert Slice.from_json(slice_.to_json()) == slice_
        decoded = decode_slice(slice_, instances)
        stored = enhance_stored(decoded, model)
        for classic in False, True:
            for instance in derive_slice(slice_, stored, instances, PROVENANCE, classic):
                # It parses, and would not be enhanced again if a PACS routed it back.
                assert instance.dataset().SOPInstanceUID == instance.sop_instance_uid
                assert read_header(instance.data).own_output
