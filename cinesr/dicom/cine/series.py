"""What to do with a series, given the headers that have arrived."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from statistics import median
from typing import NamedTuple

from cinesr.dicom import limits
from cinesr.dicom.cine import selection
from cinesr.dicom.cine.missing_phases import missing_phases
from cinesr.dicom.cine.phases import MAX_FRAME_INTERVAL_MS, frame_intervals, frame_times_ms
from cinesr.dicom.cine.selection import DEFAULT_RULES, Rules
from cinesr.dicom.cine.slices import Slice, group_slices
from cinesr.dicom.errors import LimitError
from cinesr.dicom.geometry import Vector, is_parallel
from cinesr.dicom.headers.header import Frame, Header

TWO_IDENTITIES_REASON = (
    "its images differ in the patient's name, birth date, sex or accession number"
)
_MAX_RR_INTERVAL_MS = 2500
_SHORTEST_CINE_MS = 100
_FEW_FRAMES = 8


class IncompleteConcatenation(NamedTuple):
    """A concatenation that has fewer parts than its headers state."""

    uid: str
    found: int
    expected: int


@dataclass(frozen=True)
class SeriesPlan:
    """One series' slices, and which of them to enhance, or why none."""

    header: Header
    """The header of one instance, which stands for the series."""
    found: tuple[Slice, ...] = ()
    """Every slice, chosen or not."""
    slices: tuple[Slice, ...] = ()
    """The slices to enhance, in stack order."""
    view: str | None = None
    """None unless it is a cine."""
    skip_reason: str | None = None
    provisional: bool = False
    """More images, of this series or of its stack, could overturn the skip."""
    left_out: bool = False
    """A stack may lack it: it cannot be decoded, or a rule on pixel size may have skipped it."""
    incomplete_concatenations: tuple[IncompleteConcatenation, ...] = ()
    refusal: str | None = None
    """The limit that the series is past."""
    unusable: tuple[str, ...] = ()
    """For each gated image that is in no slice, why not. They may be a whole slice."""
    identities: frozenset[str] = frozenset()
    frames_of_reference: frozenset[str] = frozenset()
    """Some anonymisers give every image its own."""
    rules: Rules = DEFAULT_RULES

    @property
    def normal(self) -> Vector:
        """The normal of the plane that most of its slices lie in."""
        slices = self.slices or self.found
        planes = Counter(map(_plane, slices))
        return max(slices, key=lambda slice_: planes[_plane(slice_)]).grid.normal

    @property
    def is_gated(self) -> bool:
        return all(slice_.frames[0].trigger_ms is not None for slice_ in self.found)

    @property
    def is_whole(self) -> bool:
        return bool(self.slices) and not self.hold_reason and len(self.identities) <= 1

    @property
    def hold_reason(self) -> str | None:
        short = [slice_ for slice_ in self.slices if slice_.problem]
        short.sort(key=self.number_of)
        named = [
            f"{self.name_of(one)} {one.problem}{_missing_phases_text(one)}" for one in short[:3]
        ]
        more = [f"{len(short)} slices in all are incomplete"] if len(short) > 3 else []
        if self.slices and self.unusable:
            more.append(f"{len(self.unusable)} of its images cannot be used: {self.unusable[0]}")
        return "; ".join(named + more) or None

    def number_of(self, slice_: Slice) -> int:
        """A slice's number from 1, as a viewer counts: by instance number."""
        return self._viewer_order.index(slice_.key) + 1

    def name_of(self, slice_: Slice) -> str:
        if len(self.slices) == 1:
            return "its slice"
        return f"slice {self.number_of(slice_)} of {len(self.slices)}"

    @cached_property
    def _viewer_order(self) -> list[str]:
        ordered = sorted(self.slices, key=lambda one: min(frame.number for frame in one.frames))
        return [one.key for one in ordered]


def _missing_phases_text(slice_: Slice) -> str:
    missing = missing_phases(slice_.frames)
    more = f" and {len(missing) - 3} more" if len(missing) > 3 else ""
    return f" (missing: {', '.join(map(str, missing[:3]))}{more})" if missing else ""


def plan_series(
    headers: Sequence[Header],
    rules: Rules = DEFAULT_RULES,
    calling_ae: str | None = None,
    today: date | None = None,
) -> SeriesPlan:
    """Plans one series from its distinct instances, in their order of arrival."""
    reasons = [selection.technique_skip_reason(header, rules) for header in headers]
    # A report or a capture that was filed in a cine's series does not spoil it.
    usable = [header for header, reason in zip(headers, reasons, strict=True) if not reason]
    header = min(usable or headers, key=lambda header: header.sop_instance_uid)
    try:
        images = sum(len(header.frames) for header in usable)
        limits.check_limit(
            "the number of images in the series", images, limits.MAX_IMAGES_PER_SERIES
        )
    except LimitError as error:
        return SeriesPlan(header, refusal=str(error))

    unusable = tuple(str(other.unsuitable) for other in headers if other.unreadable_cine_image)
    plan = SeriesPlan(
        header,
        tuple(group_slices(usable or headers)),
        incomplete_concatenations=_incomplete_concatenations(headers),
        unusable=unusable,
        frames_of_reference=frozenset(other.frame_of_reference_uid for other in usable),
        identities=frozenset(other.identity for other in usable if other.identity),
        rules=rules,
    )
    flow = selection.FLOW_REASON if selection.FLOW_REASON in reasons else None
    if reason := selection.technique_skip_reason(header, rules) or flow:
        decodable = replace(header, unsuitable=None)
        left_out = header.unreadable_cine_image and bool(plan.found) and not flow
        left_out = left_out and not selection.skip_reason(decodable, rules, calling_ae, today)
        return replace(plan, skip_reason=reason, left_out=left_out)
    if reason := selection.site_skip_reason(header, rules, calling_ae, today):
        is_cine_slice = len(plan.found) == 1 and not _why_not_a_cine(plan.found)
        left_out = is_cine_slice and selection.may_be_skipped_by_pixel_size(header, rules)
        return replace(plan, skip_reason=reason, left_out=left_out)
    if reason := _why_not_a_cine(plan.found):
        few = all(len(slice_.frames) < _FEW_FRAMES for slice_ in plan.found)
        # A real-time cine has no triggers, but it comes a slice at a time, unlike a volume.
        may_grow = few and (plan.is_gated or len(plan.found) == 1)
        provisional = may_grow and reason in (_ONE_FRAME, _ONE_MOMENT)
        return replace(plan, skip_reason=reason, provisional=provisional)
    return choose_views(plan)


def _incomplete_concatenations(headers: Sequence[Header]) -> tuple[IncompleteConcatenation, ...]:
    expected_parts: dict[str, list[int]] = {}
    for part in filter(None, (header.part for header in headers)):
        expected_parts.setdefault(part.concatenation_uid, []).append(part.min_parts)
    counts = (
        IncompleteConcatenation(uid, len(each), max(each)) for uid, each in expected_parts.items()
    )
    return tuple(sorted(count for count in counts if count.found < count.expected))


def choose_views(plan: SeriesPlan, stack: tuple[Vector, int] | None = None) -> SeriesPlan:
    """Chooses a cine's slices. `stack` is its stack's normal and number of slices, if known."""
    header, rules = plan.header, plan.rules
    parallel = Counter(map(_plane, plan.found))
    views, reasons = [], []
    for slice_ in plan.found:
        normal = slice_.grid.normal
        count = stack[1] if stack and is_parallel(normal, stack[0]) else parallel[_plane(slice_)]
        views.append(selection.view_of(header, normal, count))
        reasons.append(selection.view_skip_reason(header, normal, count, rules))
    view = " and ".join(sorted(set(views)))
    plan = replace(plan, view=view, slices=(), skip_reason=None, provisional=False)
    chosen = tuple(s for s, reason in zip(plan.found, reasons, strict=True) if not reason)
    if not chosen:
        provisional = not all(
            selection.view_skip_reason(
                header, slice_.grid.normal, selection.MIN_STACK_SLICES, rules
            )
            for slice_ in plan.found
        )
        return replace(plan, skip_reason=reasons[0], provisional=provisional)
    try:
        largest = max(len(s.frames) * s.grid.shape[0] * s.grid.shape[1] for s in chosen)
        limits.check_limit(
            "a slice's size in megapixels", largest / 1e6, limits.MAX_MEGAPIXELS_PER_SLICE
        )
    except LimitError as error:
        return replace(plan, refusal=str(error))
    return replace(plan, slices=chosen)


def _plane(slice_: Slice) -> tuple[float, ...]:
    return tuple(round(cosine, 2) for cosine in slice_.grid.normal)


def _why_not_a_cine(slices: Sequence[Slice]) -> str | None:
    """Why most slices are no cine loops, if so.

    One odd slice holds a cine, and does not skip it.
    """
    reasons = Counter(_why_not_a_loop(slice_.frames) for slice_ in slices)
    one_frame = reasons.pop(_ONE_FRAME, 0)  # the rest of such a slice may be on its way
    if not slices:
        return "it holds no images"
    # Late enhancement often repeats a slice or two.
    if one_frame > reasons.total() and all(len(slice_.frames) < 4 for slice_ in slices):
        return _ONE_FRAME
    return (
        None
        if 2 * reasons[None] >= reasons.total()
        else next(r for r, _ in reasons.most_common() if r)
    )


_ONE_FRAME = "it has one frame a slice, so it is not a cine"
_ONE_MOMENT = "its frames all show one moment of the heartbeat, as in perfusion or a map"


def _why_not_a_loop(frames: Sequence[Frame]) -> str | None:
    stated = frames[0].phase_count
    if len(frames) == 1:
        return None if stated else _ONE_FRAME
    if _spread([frame.inversion_ms for frame in frames]) > 1:
        return "the inversion time changes between frames, as in a T1 map or a TI scout"
    if _spread([frame.echo_ms for frame in frames]) > 0.2:
        return "the echo time changes between frames, as in a T2 or T2* map"
    times = frame_times_ms(frames)
    if times is None:
        return (
            None if stated else "its frames have no times within a heartbeat, so it is not a cine"
        )
    span = times[-1] - times[0]
    step = min(median(frame_intervals(times)), span / max(stated - 1, 1))
    if span > _MAX_RR_INTERVAL_MS and step > MAX_FRAME_INTERVAL_MS:
        return f"its frames span {span / 1000:.0f} s, many heartbeats, as in perfusion"
    # The first few frames of a cine span as little, but lie further apart.
    if (
        span < _SHORTEST_CINE_MS
        and len(frames) >= stated
        and (len(frames) >= _FEW_FRAMES or step < 8)
    ):
        return _ONE_MOMENT
    return None


def _spread(values: list[float | None]) -> float:
    stated = [value for value in values if value is not None]
    return max(stated) - min(stated) if stated else 0
