"""Decides which series are for this node, and gives a reason for each that is not."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Literal

from cinesr.dicom.geometry import Vector, degrees_between
from cinesr.dicom.headers.header import Header
from cinesr.dicom.headers.scanners import ScannerRule, matches

View = Literal["short-axis", "long-axis", "other"]

# In patient coordinates. Most human short-axis planes lie within 20 degrees of it and one at 42;
# other views lie beyond 55. Between the two, only a stack counts as short-axis.
_TYPICAL_SHORT_AXIS_NORMAL = (-0.63, 0.65, 0.42)
_SHORT_AXIS_DEGREES, _STACK_DEGREES, MIN_STACK_SLICES = 45, 57, 6


def _any_word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z])")


_VIEW_NAMES: dict[View, re.Pattern[str]] = {
    "short-axis": _any_word(r"sax?(stack)?|short ?ax(is)?|kurzachse|kax?|petit axe|eje corto"),
    "long-axis": _any_word(
        r"(?<!\d)[234] ?(ch?|cv|chambers?)|(two|three|four) ?ch(amber)?"
        r"|[hv]la|lax|long ?ax(is)?|[lr]vot"
    ),
    "other": _any_word(r"aort(a|ic)|aov|valve|arch"),
}
_NAMED_TECHNIQUES = {  # Philips puts an "s" before a protocol that uses SENSE
    "a tagging series": _any_word(r"s?(tag(s|ged|ging)?|grid|c?spamm)|dense|senc"),
    "a flow series": _any_word(r"(s?q)?flow(?! ?comp)|venc|phase contrast"),
    "a TI scout": _any_word(r"ti ?scout|look ?locker|cine ir"),
}
# These also name the part of an examination, as in "perfusion cine" and "SA post perfusion".
_EXAM_STAGE = _any_word(r"(pre|post|before|after) \w+")
_NAMED_UNLESS_CINE = {
    "a localiser": _any_word(r"locali[sz]ers?|loc|scout|survey"),
    "a perfusion series": _any_word(r"perf(usion)?|first ?pass"),
    "a T1 or T2 map": _any_word(r"(sh)?molli|sasha|t[12] ?(star)? ?map(ping)?|t2 ?star"),
    "late enhancement": _any_word(r"lge|psir|mde|(late|delayed) (gad\w*|enh\w*)"),
}


@dataclass(frozen=True)
class Rules:
    """A site's choice of series. Patterns are globs, such as `*stress*`, and ignore case."""

    views: tuple[View, ...] = ("short-axis",)
    calling_aes: tuple[str, ...] = ()
    """If any are given, only series from these senders."""
    skip_calling_aes: tuple[str, ...] = ()
    descriptions: tuple[str, ...] = ()
    """If any are given, only series whose description or protocol matches one."""
    skip_descriptions: tuple[str, ...] = ()
    also_descriptions: tuple[str, ...] = ()
    """Cines that are taken whatever view or technique their name suggests."""
    max_study_age_days: int | None = None
    scanners: tuple[ScannerRule, ...] = ()
    """If any are given, only series that one of them fits."""
    skip_scanners: tuple[ScannerRule, ...] = ()


DEFAULT_RULES = Rules()
ALL_VIEWS = Rules(views=("short-axis", "long-axis", "other"))
FLOW_REASON = "a phase-contrast flow series, not a cine"


def skip_reason(
    header: Header,
    rules: Rules = DEFAULT_RULES,
    calling_ae: str | None = None,
    today: date | None = None,
) -> str | None:
    """Why an instance is left alone, whatever else arrives; None if it may be part of a cine."""
    if reason := technique_skip_reason(header, rules) or site_skip_reason(
        header, rules, calling_ae, today
    ):
        return reason
    normals = {frame.grid.normal for frame in header.frames}
    reasons = [
        view_skip_reason(header, n, size, rules) for n in normals for size in (1, MIN_STACK_SLICES)
    ]
    return reasons[0] if reasons and all(reasons) else None


def technique_skip_reason(header: Header, rules: Rules) -> str | None:
    if header.own_output:
        return "already enhanced by cinesr"
    if header.flow:
        return FLOW_REASON
    if header.unsuitable or matches_also_descriptions(header, rules):
        return header.unsuitable
    return _named_technique(next(filter(None, header.series_names), ""))


def site_skip_reason(
    header: Header, rules: Rules, calling_ae: str | None, today: date | None
) -> str | None:
    if calling_ae is not None and _excludes(
        rules.calling_aes, rules.skip_calling_aes, [calling_ae]
    ):
        return "the site's rules leave out this sender"
    if _excludes(rules.descriptions, rules.skip_descriptions, _names(header)):
        return "the site's rules leave out this series description"
    if reason := _scanner_skip_reason(header, rules):
        return reason
    limit, studied = rules.max_study_age_days, header.study_day  # a malformed date loses no study
    if limit is not None and studied and ((today or date.today()) - studied).days > limit:
        return f"the study is older than the site's limit of {limit} days"
    return None


def may_be_skipped_by_pixel_size(header: Header, rules: Rules) -> bool:
    """Whether a rule by scanner skips the series, and some such rule names a pixel size.

    That is the one condition which can differ within a stack.
    """
    by_size = any(rule.names_pixel_size for rule in (*rules.scanners, *rules.skip_scanners))
    return by_size and bool(_scanner_skip_reason(header, rules))


def _scanner_skip_reason(header: Header, rules: Rules) -> str | None:
    if rules.scanners and not any(rule.fits(header.scan) for rule in rules.scanners):
        return f"no entry of the site's rules.scanners fits it ({header.scan})"
    if any(rule.fits(header.scan) for rule in rules.skip_scanners):
        return f"an entry of the site's rules.skip_scanners fits it ({header.scan})"
    return None


def view_of(header: Header, normal: Vector, parallel_slices: int) -> View:
    """The view that a series shows: by its name first, then by its plane."""
    if named := view_by_name(header):
        return named
    degrees = degrees_between(normal, _TYPICAL_SHORT_AXIS_NORMAL)
    oblique = max(map(abs, normal)) < 0.97  # not simply axial, coronal or sagittal
    is_stack = oblique and parallel_slices >= MIN_STACK_SLICES
    if degrees <= (_STACK_DEGREES if is_stack else _SHORT_AXIS_DEGREES):
        return "short-axis"
    return "long-axis" if oblique else "other"


def view_skip_reason(
    header: Header, normal: Vector, parallel_slices: int, rules: Rules
) -> str | None:
    view = view_of(header, normal, parallel_slices)
    if view in rules.views or matches_also_descriptions(header, rules):
        return None
    evidence = "name" if view_by_name(header) else "orientation"
    what = "neither a short-axis nor a long-axis view" if view == "other" else f"a {view} view"
    return f"{what}, by its {evidence}"


def matches_also_descriptions(header: Header, rules: Rules) -> bool:
    """Whether the site takes the series whatever its name suggests."""
    return matches(rules.also_descriptions, _names(header))


def view_by_name(header: Header) -> View | None:
    return next(filter(None, map(_named_view, header.series_names)), None)


def _names(header: Header) -> tuple[str, str]:
    return header.description, header.protocol


def _excludes(only: tuple[str, ...], never: tuple[str, ...], texts: Iterable[str]) -> bool:
    return matches(never, texts) or bool(only and not matches(only, texts))


def _normalised(name: str) -> str:
    return " ".join(re.split(r"[\W_]+", name.casefold().replace("cine", " cine "))).strip()


@lru_cache(maxsize=256)
def _named_view(name: str) -> View | None:
    named = [view for view, words in _VIEW_NAMES.items() if words.search(_normalised(name))]
    # "SA from 4CH" names two views, and leaves it to the plane.
    return named[0] if len(named) == 1 or (named and "short-axis" not in named) else None


@lru_cache(maxsize=256)
def _named_technique(name: str) -> str | None:
    plain = _normalised(name)
    named = [technique for technique, words in _NAMED_TECHNIQUES.items() if words.search(plain)]
    if "cine" not in plain.split():
        rest = _EXAM_STAGE.sub("", plain)
        named += [other for other, words in _NAMED_UNLESS_CINE.items() if words.search(rest)]
    return f"{named[0]}, by its name" if named else None
