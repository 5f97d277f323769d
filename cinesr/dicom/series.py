"""What to do with a series, given the headers that have arrived."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from statistics import median

from cinesr.dicom import limits, selection
from cinesr.dicom.errors import LimitError
from cinesr.dicom.header import Frame, Header
from cinesr.dicom.loops import SLOWEST_CINE_STEP_MS, steps, times_ms
from cinesr.dicom.selection import DEFAULT_RULES, Rules
from cinesr.dicom.slices import Slice, group_slices

_LONGEST_BEAT_MS = 2500
_SHORTEST_CINE_MS = 100


@dataclass(frozen=True)
class SeriesPlan:
    header: Header
    """One instance's, which stands for the series."""
    found: tuple[Slice, ...] = ()
    """Every slice, chosen or not."""
    slices: tuple[Slice, ...] = ()
    """The slices to enhance, in stack order."""
    view: str | None = None
    skip_reason: str | None = None
    refusal: str | None = None
    """The limit that the series is past."""
    unusable: tuple[str, ...] = ()
    """For each gated image that is in no slice, why not. They may be a whole slice."""

    @property
    def promises_more(self) -> bool:
        """By Philips' slice count. GE's counts exceed the images of real, whole series."""
        return bool(self.slices) and len(self.found) < self.header.slice_count

    @property
    def hold_reason(self) -> str | None:
        short = [slice_ for slice_ in self.slices if slice_.problem]
        named = [f"{self.name_of(slice_)} {slice_.problem}" for slice_ in short[:3]]
        more = [f"{len(short)} slices in all are incomplete"] if len(short) > 3 else []
        if self.slices and self.unusable:
            more.append(f"{len(self.unusable)} of its images cannot be used: {self.unusable[0]}")
        return "; ".join(named + more) or None

    def name_of(self, slice_: Slice) -> str:
        number = next(at for at, other in enumerate(self.slices, 1) if other.key == slice_.key)
        return f"slice {number} of {len(self.slices)} (at {slice_.grid.depth_mm:z.1f} mm)"


def plan_series(
    headers: Sequence[Header],
    rules: Rules = DEFAULT_RULES,
    calling_ae: str | None = None,
    today: date | None = None,
) -> SeriesPlan:
    """Plans one series from its distinct instances, in their order of arrival."""
    reasons = [selection.kind_reason(header, rules) for header in headers]
    # A report or a capture that was filed in a cine's series does not spoil it.
    usable = [header for header, reason in zip(headers, reasons, strict=True) if not reason]
    header = min(usable or headers, key=lambda header: header.sop_instance_uid)
    try:
        images = sum(len(header.frames) for header in usable)
        limits.check_limit("the number of images in the series", images, limits.IMAGES_A_SERIES)
    except LimitError as error:
        return SeriesPlan(header, refusal=str(error))

    unusable = tuple(str(other.unsuitable) for other in headers if other.leaves_hole)
    plan = SeriesPlan(header, tuple(group_slices(usable or headers)), unusable=unusable)
    reason = (
        selection.kind_reason(header, rules)
        or (selection.FLOW if selection.FLOW in reasons else None)
        or selection.site_reason(header, rules, calling_ae, today)
        or _not_a_cine(plan.found)
    )
    return replace(plan, skip_reason=reason) if reason else _choose_views(plan, rules)


def _choose_views(plan: SeriesPlan, rules: Rules) -> SeriesPlan:
    def plane(slice_: Slice) -> tuple[float, ...]:
        return tuple(round(cosine, 2) for cosine in slice_.grid.normal)

    parallel = Counter(map(plane, plan.found))
    views, reasons = [], []
    for slice_ in plan.found:
        about = plan.header, slice_.grid.normal, parallel[plane(slice_)]
        views.append(selection.view_of(*about))
        reasons.append(selection.view_reason(*about, rules))
    plan = replace(plan, view=" and ".join(sorted(set(views))))
    chosen = tuple(s for s, reason in zip(plan.found, reasons, strict=True) if not reason)
    if not chosen:
        return replace(plan, skip_reason=reasons[0])
    try:
        largest = max(len(s.frames) * s.grid.shape[0] * s.grid.shape[1] for s in chosen)
        limits.check_limit("a slice's size in megapixels", largest / 1e6, limits.MEGAPIXELS_A_SLICE)
    except LimitError as error:
        return replace(plan, refusal=str(error))
    return replace(plan, slices=chosen)


def _not_a_cine(slices: Sequence[Slice]) -> str | None:
    """Judges by most slices, so that one odd slice holds a cine rather than skips it."""
    reasons = Counter(_loop_reason(slice_.frames) for slice_ in slices)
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


def _loop_reason(frames: Sequence[Frame]) -> str | None:
    stated = frames[0].phase_count
    if len(frames) == 1:
        return None if stated else _ONE_FRAME
    if _spread([frame.inversion_ms for frame in frames]) > 1:
        return "the inversion time changes between frames, as in a T1 map or a TI scout"
    if _spread([frame.echo_ms for frame in frames]) > 0.2:
        return "the echo time changes between frames, as in a T2 or T2* map"
    times = times_ms(frames)
    if times is None:
        return (
            None if stated else "its frames have no times within a heartbeat, so it is not a cine"
        )
    span = times[-1] - times[0]
    step = min(median(steps(times)), span / max(stated - 1, 1))
    if span > _LONGEST_BEAT_MS and step > SLOWEST_CINE_STEP_MS:
        return f"its frames span {span / 1000:.0f} s, many heartbeats, as in perfusion"
    # The first few frames of a cine span as little, but lie further apart.
    if span < _SHORTEST_CINE_MS and len(frames) >= stated and (len(frames) >= 8 or step < 8):
        return "its frames all show one moment of the heartbeat, as in perfusion or a map"
    return None


def _spread(values: list[float | None]) -> float:
    stated = [value for value in values if value is not None]
    return max(stated) - min(stated) if stated else 0
