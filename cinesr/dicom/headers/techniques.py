"""Tells from one frame's attributes what it is, if it is not a plain cine image."""

import re

from cinesr.dicom.headers.header import SOFTWARE
from cinesr.dicom.io.dataset import Tags
from cinesr.dicom.io.instance import Instance

_FLOW_TYPES = {"VELOCITY", "VELOCITY MAP", "FLOW_ENCODED", "PCA", "M_PCA", "PHASE CONTRAST M"}
_FLOW_SEQUENCE = re.compile(r"_v\d\d|^\*?pc\dd")  # Siemens: *fl2d1_v150in, *pc2d1
_OTHER_COMPONENT = re.compile(r"[PRI](_[A-Z]+)?|PHASE( MAP)?|REAL|IMAGINARY")  # Philips: R_FFE
_MAP_TYPE = re.compile(r"T[12][ _]?(STAR|\*)?[ _]?MAP|ECV")


def is_own_output(instance: Instance) -> bool:
    """Whether cinesr made it, by equipment entry or derivation, which outlast a new name."""
    equipment = instance.tags.items("ContributingEquipmentSequence")
    derivations = [instance.tags]
    if instance.is_multi_frame and instance.frame_groups:
        derivations += instance.frame_groups[0].items("DerivationImageSequence")
    return any(item.text("ManufacturerModelName") == SOFTWARE for item in equipment) or any(
        item.text("DerivationDescription").startswith(f"{SOFTWARE} ") for item in derivations
    )


def is_magnitude(tags: Tags) -> bool:
    """Whether the frame is neither the phase nor the real or imaginary part of a complex image."""
    # An instance of mixed frames may take its own image type from any one of them.
    types = tags.texts("FrameType") or tags.texts("ImageType")
    named = "M" not in types and any(map(_OTHER_COMPONENT.fullmatch, types))
    ge_component = tags.integer(tags.private(0x0043102F, "gems_parm_01"), private_vr="SS")
    return not (
        named
        or tags.text("ComplexImageComponent") in ("PHASE", "REAL", "IMAGINARY")
        or ge_component in (1, 2, 3)
    )


def is_flow(tags: Tags) -> bool:
    """Whether velocity was encoded. A phase image alone does not show it."""
    philips_venc = tags.numbers(tags.private(0x2001101A, "philips imaging dd 001"), "FL")
    return (
        not _FLOW_TYPES.isdisjoint(_types(tags))
        or tags.text("PhaseContrast") == "YES"
        or bool(tags.number("VelocityEncodingMaximumValue"))
        or any(philips_venc)
        or "VASCPC" in tags.text("ScanOptions")
        or bool(_FLOW_SEQUENCE.search(_sequence_name(tags)))
    )


def other_technique(tags: Tags) -> str | None:
    """Why the frame must be left alone, whatever its series is called."""
    types = _types(tags)
    if _is_ai_sharpened(tags, types):
        return "the scanner has already sharpened these images with AI"
    if "LOCALIZER" in types:
        return "a localiser, not a cine"
    if any(_MAP_TYPE.match(kind) for kind in types):
        return "a T1 or T2 map, not a cine"
    if "PERFUSION" in types:
        return "a perfusion series, not a cine"
    if (
        "IR" in tags.texts("ScanningSequence")
        or tags.text("InversionRecovery") == "YES"
        or tags.text(tags.private(0x2001101C, "philips imaging dd 001")) == "INV"
    ):
        return "inversion recovery (late enhancement, a TI scout or a T1 map), not a cine"
    if (
        tags.text("Tagging") in ("GRID", "LINE")
        or 0 < (tags.number("TagSpacingFirstDimension") or 0) < 100  # Philips: 7e75 for "none"
        or "TAG" in tags.text("ScanOptions") + tags.text("ImageType")
        or re.search("tag|grid|spamm", _sequence_name(tags))
    ):
        return "a tagging series, whose lines the model has never seen"
    return None


def _types(tags: Tags) -> list[str]:
    # Siemens XA keeps the reconstruction's flags in a private copy of the image type.
    siemens = tags.private(0x00211175, "siemens mr sdi 02")
    return [kind for key in ("ImageType", "FrameType", siemens) for kind in tags.texts(key)]


def _sequence_name(tags: Tags) -> str:
    return (tags.text("SequenceName") or tags.text("PulseSequenceName")).lower()


def _is_ai_sharpened(tags: Tags, types: list[str]) -> bool:
    ge_strength = tags.texts(tags.private(0x004310CA, "gems_parm_01"))
    return (
        not {"DRS", "DRB", "DRG"}.isdisjoint(types)
        or any(value.strip("0.").lower() not in ("", "off", "none") for value in ge_strength)
        or "_AI" in tags.text(tags.private(0x20051110, "philips mr imaging dd 008"))
    )
