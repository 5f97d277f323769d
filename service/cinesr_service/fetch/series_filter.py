"""Which of a study's series may be cines, from the little that is known before retrieving them."""

import re
from collections.abc import Sequence

from cinesr.dicom.cine import selection
from cinesr.dicom.cine.selection import Rules
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import Header
from cinesr.dicom.headers.read_header import read_header
from cinesr_service.fetch.query import ListedSeries

_CINE = re.compile(r"cin[eé]|fiesta|btfe|ssfp|trufi|truefisp|real ?time", re.IGNORECASE)


def skip_reason(
    series: ListedSeries, siblings: Sequence[ListedSeries], rules: Rules, marker: str
) -> str | None:
    """Why a series is left in the PACS, by its listing. What is in doubt is taken."""
    if series.modality not in ("MR", ""):
        return "not an MR series"
    if _is_derived_from_a_sibling(series, siblings, marker):
        return "already enhanced, by its name"
    header = _header(series)
    by_name = Rules(
        views=rules.views,
        descriptions=rules.descriptions if series.protocol else (),  # it may match the protocol
        skip_descriptions=rules.skip_descriptions,
        also_descriptions=rules.also_descriptions,
    )
    if reason := selection.skip_reason(header, by_name):
        return reason
    if selection.view_by_name(header):
        return selection.view_skip_reason(header, (0, 0, 1), 1, by_name)
    return None


def is_named_as_a_cine(series: ListedSeries, rules: Rules) -> bool:
    header = _header(series)
    return bool(_CINE.search(series.description)) or selection.matches_also_descriptions(
        header, rules
    )


def sample_skip_reason(image: bytes) -> str | None:
    """Why a series is left, by one of its images: a head or a knee has no name to tell by."""
    try:
        header = read_header(image)
    except InputError:
        return None
    if header.own_output:
        return "already enhanced by cinesr"
    match header.frames:
        case [frame] if frame.trigger_ms is None and frame.phase_count < 2:
            return "not gated to the heartbeat, by one of its images"
    return None


def _header(series: ListedSeries) -> Header:
    """A header made from a series' listing, for the rules on names.

    The listing does not say whether the scanner is one that names a protocol for the exam.
    """
    return Header(
        sop_class_uid="",
        sop_instance_uid="",
        series_instance_uid=series.uid,
        study_instance_uid=series.study.uid,
        series_key="",
        series_number=series.number,
        description=series.description,
        protocol=series.protocol,
        protocol_names_exam=True,
    )


def label(series: ListedSeries) -> str:
    return f"{series.study.label}, {_header(series).label}"


def _is_derived_from_a_sibling(
    series: ListedSeries, siblings: Sequence[ListedSeries], marker: str
) -> bool:
    """Whether a series' description is the marker and then a sibling's.

    The marker alone would not do: SR is also saturation recovery.
    """
    sources = (
        f"{marker} {other.description}"[:64].strip() for other in siblings if other != series
    )
    return series.description in sources
