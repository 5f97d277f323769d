"""The verdict on a study's stacks: which series make each, its view, and whether it is whole.

GE and Philips put a stack in one series, and Siemens makes each slice a series. The node,
`enhance` and `inspect` all ask `judge_study`, which treats the two alike.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from cinesr.dicom.cine.series import SeriesPlan, choose_views
from cinesr.dicom.cine.slices import Slice, short_of_beat
from cinesr.dicom.cine.spacing import SAME_SLICE_MM, find_gaps
from cinesr.dicom.geometry import Vector, dot, is_parallel
from cinesr.dicom.headers.header import Header

Key = TypeVar("Key", bound=Hashable)


class HoleKind(StrEnum):
    GAP = "gap"
    SLICES_PROMISED = "slices_promised"
    PARTS_PROMISED = "parts_promised"
    SHORT_LOOPS = "short_loops"
    SIBLING_HELD = "sibling_held"
    LEFT_OUT = "left_out"
    UNDECODABLE = "undecodable"
    SIBLINGS_DIFFER = "siblings_differ"
    IMAGES_REFUSED = "images_refused"
    BROKE_OFF = "broke_off"


class Hole(NamedTuple):
    """A sign that a stack is not whole."""

    kind: HoleKind
    detail: str
    evidence: tuple[str, ...]
    """Names what is missing, so that accepting one hole accepts no other."""


@dataclass(frozen=True)
class Received:
    """A series, and how its associations ended. Any rising number serves as the time."""

    plan: SeriesPlan
    broke_off: int = 0
    """When its latest image came, if that image's sender broke off."""
    released: int = 0
    """When the latest association that brought any of it was released."""
    blocked: bool = False
    """Something that its headers do not show keeps it from going out."""


@dataclass(frozen=True)
class StackVerdict(Generic[Key]):
    keys: tuple[Key, ...]
    view: str | None
    depths_mm: tuple[float, ...]
    """Of each position that has a chosen slice, along the normal."""
    holes: tuple[Hole, ...]

    @property
    def problem(self) -> str | None:
        details = "; ".join(hole.detail for hole in self.holes)
        return f"the stack is incomplete: {details}" if details else None


@dataclass(frozen=True)
class StudyVerdict(Generic[Key]):
    plans: dict[Key, SeriesPlan]
    """Each series, with its slices chosen in the light of its whole stack."""
    stacks: list[StackVerdict[Key]]


def judge_study(
    series: Mapping[Key, Received], refused: Sequence[Header] = ()
) -> StudyVerdict[Key]:
    """Judges one patient's study from all that has come, and from the images that were refused."""
    plans = {key: received.plan for key, received in series.items()}
    stacks = []
    for normal, keys in _group(plans):
        parallel = sum(len(_depths(plans[key].found, normal)) for key in keys)
        for key in keys:
            if len(keys) > 1 and plans[key].view:
                plans[key] = choose_views(plans[key], (normal, parallel))
        stack = [replace(series[key], plan=plans[key]) for key in keys]
        chosen = [slice_ for key in keys for slice_ in plans[key].slices]
        stacks.append(
            StackVerdict(
                tuple(keys),
                next(filter(None, (plans[key].view for key in keys)), None),
                tuple(_distinct(_depths(chosen, normal))),
                tuple(_holes(stack, normal, refused)) if chosen else (),
            )
        )
    return StudyVerdict(plans, stacks)


def _group(plans: Mapping[Key, SeriesPlan]) -> list[tuple[Vector, list[Key]]]:
    """The series that are cines, or may yet be, by frame of reference, protocol and plane."""
    stacks: list[tuple[Vector, list[Key]]] = []
    for key, plan in plans.items():
        if not (plan.slices or plan.provisional or plan.left_out or (plan.view and plan.refusal)):
            continue
        for normal, keys in stacks:
            if _belongs(plan, plan.normal, plans[keys[0]], normal) and not any(
                _is_rescan(plan, plans[other], normal) for other in keys
            ):
                keys.append(key)
                break
        else:
            stacks.append((plan.normal, [key]))
    return stacks


def _belongs(plan: SeriesPlan, normal: Vector | None, other: SeriesPlan, plane: Vector) -> bool:
    """A frame of reference tells stacks apart only where each series has one.

    Where all series share a protocol, only its name ties what is not yet a cine to a stack.
    """
    ours, theirs = plan.frames_of_reference, other.frames_of_reference
    by_name = plan.header.protocol_names_exam and not (plan.view and other.view)
    return (
        not (len(ours) == len(theirs) == 1 and ours != theirs)
        and plan.header.protocol == other.header.protocol
        and not (by_name and plan.header.description != other.header.description)
        and (normal is None or is_parallel(normal, plane))
    )


def _would_belong(image: Header, other: SeriesPlan, plane: Vector) -> bool:
    alone = SeriesPlan(image, frames_of_reference=frozenset([image.frame_of_reference_uid]))
    return _belongs(alone, image.frames[0].grid.normal if image.frames else None, other, plane)


def _is_rescan(plan: SeriesPlan, other: SeriesPlan, normal: Vector) -> bool:
    """Two series over the same ground, as at rest and under stress, fill no hole of each other.

    Nor do an acquisition that stopped short of its own count and one that has its slices.
    """
    ours, theirs = (_distinct(_depths(one.found, normal)) for one in (plan, other))
    shared = sum(_is_among(depth, theirs) for depth in ours)
    counts = [(len(one.found), one.header.slice_count) for one in (plan, other)]
    promises_kept = {found >= promised for found, promised in counts if promised > 1}
    most = max(1, max(len(ours), len(theirs)) / 2)
    return shared > (0 if promises_kept == {True, False} else most)


def _holes(stack: list[Received], normal: Vector, refused: Sequence[Header]) -> Iterator[Hole]:
    plans = [one.plan for one in stack if one.plan.slices]
    header, slices = plans[0].header, [slice_ for plan in plans for slice_ in plan.slices]
    depths = _distinct(_depths(slices, normal))

    if gaps := find_gaps(depths, header.slice_spacing_mm, header.slice_thickness_mm):
        near_mm, far_mm, _ = gaps[0]
        more = f", and {len(gaps) - 1} more" if len(gaps) > 1 else ""
        yield Hole(
            HoleKind.GAP,
            f"there is a gap between its slices at {near_mm:z.1f} and {far_mm:z.1f} mm{more}",
            tuple(f"{depth:z.0f}" for gap in gaps for depth in gap.missing_mm),
        )

    found = _count_slices(plans, normal)
    promised = max(plan.header.slice_count for plan in plans)
    if found < promised:
        detail = f"it has {found} of the {promised} slices that its headers promise"
        yield Hole(HoleKind.SLICES_PROMISED, detail, (str(promised),))

    if split := [one for plan in plans for one in plan.short_concatenations]:
        detail = f"a concatenation has {split[0].found} of its {split[0].promised} parts"
        yield Hole(HoleKind.PARTS_PROMISED, detail, tuple(f"{c.uid} {c.promised}" for c in split))

    alone = {plan.slices[0].key for plan in plans if len(plan.found) == 1}
    if short := short_of_beat(slices, alone):
        detail = f"{len(short)} of its {len(slices)} loops stop short of the heartbeat"
        yield Hole(HoleKind.SHORT_LOOPS, detail, tuple(slice_.key for slice_ in short))

    ready = [one.plan for one in stack if one.plan.is_whole and not one.blocked]
    covered = _depths([slice_ for plan in ready for slice_ in plan.slices], normal)
    held = [
        one.plan
        for one in stack
        if len(stack) > 1
        and (one.plan.slices or one.plan.refusal or (one.plan.provisional and one.plan.is_gated))
        and not all(_is_among(depth, covered) for depth in _depths(one.plan.found, normal))
    ]
    if held:
        yield Hole(HoleKind.SIBLING_HELD, f"{_named(held)} is held", _keys(held))

    yield from _skipped_slices([one.plan for one in stack], depths, normal)

    if len(identities := {identity for plan in ready for identity in plan.identities}) > 1:
        detail = "its series differ in the patient's name, birth date, sex or accession number"
        yield Hole(HoleKind.SIBLINGS_DIFFER, detail, tuple(sorted(identities)))

    if lost := [
        image.sop_instance_uid for image in refused if _would_belong(image, plans[0], normal)
    ]:
        yield Hole(HoleKind.IMAGES_REFUSED, f"{len(lost)} of its images were refused", tuple(lost))

    broke_off = max(one.broke_off for one in stack)
    if broke_off > max(one.released for one in stack) and promised <= 1:
        detail = "its sender broke off, and no header counts its slices"
        yield Hole(HoleKind.BROKE_OFF, detail, (str(broke_off),))


def _skipped_slices(
    plans: Sequence[SeriesPlan], depths: Sequence[float], normal: Vector
) -> Iterator[Hole]:
    """The holes that skipped series leave, where no other has their slices."""
    lacking = [
        plan
        for plan in plans
        if plan.left_out
        and not all(_is_among(depth, depths) for depth in _depths(plan.found, normal))
    ]
    if by_size := [plan for plan in lacking if not plan.header.leaves_hole]:
        detail = f"the site's rules leave out {_named(by_size)}, by its pixel size"
        yield Hole(HoleKind.LEFT_OUT, detail, _keys(by_size))
    if unread := [plan for plan in lacking if plan.header.leaves_hole]:
        yield Hole(HoleKind.UNDECODABLE, f"{_named(unread)} cannot be decoded", _keys(unread))


def _count_slices(plans: Sequence[SeriesPlan], normal: Vector) -> int:
    """A slice that a later series repeats counts once."""
    count = 0
    earlier: list[float] = []
    for plan in plans:
        depths = _depths(plan.found, normal)
        count += len(plan.found) - sum(_is_among(depth, earlier) for depth in depths)
        earlier += depths
    return count


def _depths(slices: Sequence[Slice], normal: Vector) -> list[float]:
    grids = (slice_.grid for slice_ in slices)
    return sorted(dot(normal, grid.origin_mm) for grid in grids if is_parallel(normal, grid.normal))


def _distinct(depths: Sequence[float]) -> list[float]:
    distinct: list[float] = []
    for depth in depths:
        if not _is_among(depth, distinct[-1:]):
            distinct.append(depth)
    return distinct


def _is_among(depth_mm: float, others: Sequence[float]) -> bool:
    return any(abs(depth_mm - other) <= SAME_SLICE_MM for other in others)


def _named(plans: Sequence[SeriesPlan]) -> str:
    numbers = (str(plan.header.series_number or "without a number") for plan in plans)
    return f"series {', '.join(numbers)}"


def _keys(plans: Sequence[SeriesPlan]) -> tuple[str, ...]:
    return tuple(plan.header.series_instance_uid for plan in plans)
