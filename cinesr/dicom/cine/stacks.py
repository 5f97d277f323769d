"""The verdict on a study's stacks: which series make each, its view, and whether it is whole.

GE and Philips put a stack in one series, and Siemens makes each slice a series. The node,
`enhance` and `inspect` all ask `judge_study`, which treats the two alike.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

from cinesr.dicom.cine.missing_slices import describe_gaps
from cinesr.dicom.cine.series import SeriesPlan, choose_views
from cinesr.dicom.cine.slices import Slice, truncated_loops
from cinesr.dicom.cine.spacing import SAME_SLICE_MM, find_gaps
from cinesr.dicom.geometry import Vector, dot, is_parallel
from cinesr.dicom.headers.header import Header

Key = TypeVar("Key", bound=Hashable)


class DefectKind(StrEnum):
    """The ways in which a stack can be incomplete. The node has a hold for each."""

    GAP = "gap"
    FEWER_SLICES_THAN_STATED = "slices_promised"
    CONCATENATION_INCOMPLETE = "parts_promised"
    SHORT_LOOPS = "short_loops"
    SIBLING_HELD = "sibling_held"
    LEFT_OUT = "left_out"
    UNDECODABLE = "undecodable"
    SIBLINGS_DIFFER = "siblings_differ"
    IMAGES_REFUSED = "images_refused"
    BROKE_OFF = "broke_off"


class StackDefect(NamedTuple):
    """A sign that a stack is not whole."""

    kind: DefectKind
    detail: str
    evidence: tuple[str, ...]
    """Names what is missing, so that accepting one defect accepts no other."""


@dataclass(frozen=True)
class ReceivedSeries:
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
    """One stack: its series, its view, its slices' depths and its defects."""

    keys: tuple[Key, ...]
    view: str | None
    depths_mm: tuple[float, ...]
    """The depth along the normal of each position that has a chosen slice."""
    defects: tuple[StackDefect, ...]

    @property
    def problem(self) -> str | None:
        details = "; ".join(defect.detail for defect in self.defects)
        return f"the stack is incomplete: {details}" if details else None


@dataclass(frozen=True)
class StudyVerdict(Generic[Key]):
    """A study's series and stacks, as `judge_study` found them."""

    plans: dict[Key, SeriesPlan]
    """Each series, with its slices chosen in the light of its whole stack."""
    stacks: list[StackVerdict[Key]]


def judge_study(
    series: Mapping[Key, ReceivedSeries], refused: Sequence[Header] = ()
) -> StudyVerdict[Key]:
    """Judges one patient's study from all that has come, and from the images that were refused."""
    plans = {key: received.plan for key, received in series.items()}
    stacks = []
    for normal, keys in _group_into_stacks(plans):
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
                tuple(_distinct_depths(_depths(chosen, normal))),
                tuple(_find_defects(stack, normal, refused)) if chosen else (),
            )
        )
    return StudyVerdict(plans, stacks)


def _group_into_stacks(plans: Mapping[Key, SeriesPlan]) -> list[tuple[Vector, list[Key]]]:
    """The series that are cines, or may yet be, by frame of reference, protocol and plane."""
    stacks: list[tuple[Vector, list[Key]]] = []
    for key, plan in plans.items():
        if not (plan.slices or plan.provisional or plan.left_out or (plan.view and plan.refusal)):
            continue
        for normal, keys in stacks:
            if _in_same_stack(plan, plan.normal, plans[keys[0]], normal) and not any(
                _is_rescan(plan, plans[other], normal) for other in keys
            ):
                keys.append(key)
                break
        else:
            stacks.append((plan.normal, [key]))
    return stacks


def _in_same_stack(
    plan: SeriesPlan, normal: Vector | None, other: SeriesPlan, plane: Vector
) -> bool:
    """Whether a series belongs in the stack of `other`.

    A frame of reference tells stacks apart only where each series has one. Where all series share a
    protocol, only its name ties what is not yet a cine to a stack.
    """
    ours, theirs = plan.frames_of_reference, other.frames_of_reference
    by_name = plan.header.protocol_names_exam and not (plan.view and other.view)
    return (
        not (len(ours) == len(theirs) == 1 and ours != theirs)
        and plan.header.protocol == other.header.protocol
        and not (by_name and plan.header.description != other.header.description)
        and (normal is None or is_parallel(normal, plane))
    )


def _image_in_stack(image: Header, other: SeriesPlan, plane: Vector) -> bool:
    normal = image.frames[0].grid.normal if image.frames else None
    return _in_same_stack(_plan_of_one(image), normal, other, plane)


def _plan_of_one(image: Header) -> SeriesPlan:
    return SeriesPlan(image, frames_of_reference=frozenset([image.frame_of_reference_uid]))


def are_of_one_stack(image: Header, other: Header) -> bool:
    """Whether two images would be in one stack, if they were one patient's."""
    return bool(image.frames and other.frames) and _image_in_stack(
        image, _plan_of_one(other), other.frames[0].grid.normal
    )


def repeats_a_position(image: Header, others: Sequence[Header]) -> bool:
    """Whether an image lies in the same slice as any of the others, which are parallel to it."""
    grid = image.frames[0].grid
    depths = [dot(grid.normal, frame.grid.origin_mm) for one in others for frame in one.frames]
    return _has_slice_at(dot(grid.normal, grid.origin_mm), depths)


def _is_rescan(plan: SeriesPlan, other: SeriesPlan, normal: Vector) -> bool:
    """Whether two series cover the same slices, as at rest and under stress, and so are two stacks.

    So are an acquisition that stopped short of its own count and one that has its slices.
    """
    ours, theirs = (_distinct_depths(_depths(one.found, normal)) for one in (plan, other))
    shared = sum(_has_slice_at(depth, theirs) for depth in ours)
    counts = [(len(one.found), one.header.slice_count) for one in (plan, other)]
    counts_met = {found >= expected for found, expected in counts if expected > 1}
    most = max(1, max(len(ours), len(theirs)) / 2)
    return shared > (0 if counts_met == {True, False} else most)


def _find_defects(
    stack: list[ReceivedSeries], normal: Vector, refused: Sequence[Header]
) -> Iterator[StackDefect]:
    plans = [one.plan for one in stack if one.plan.slices]
    header, slices = plans[0].header, [slice_ for plan in plans for slice_ in plan.slices]
    depths = _distinct_depths(_depths(slices, normal))

    if gaps := find_gaps(depths, header.slice_spacing_mm, header.slice_thickness_mm):
        yield StackDefect(
            DefectKind.GAP,
            describe_gaps(gaps, plans, normal, depths),
            tuple(f"{depth:z.0f}" for gap in gaps for depth in gap.missing_mm),
        )

    found = _count_slices(plans, normal)
    expected = max(plan.header.slice_count for plan in plans)
    if found < expected:
        detail = f"it has {found} of the {expected} slices that its headers promise"
        yield StackDefect(DefectKind.FEWER_SLICES_THAN_STATED, detail, (str(expected),))

    if split := [one for plan in plans for one in plan.incomplete_concatenations]:
        detail = f"a concatenation has {split[0].found} of its {split[0].expected} parts"
        yield StackDefect(
            DefectKind.CONCATENATION_INCOMPLETE,
            detail,
            tuple(f"{c.uid} {c.expected}" for c in split),
        )

    alone = {plan.slices[0].key for plan in plans if len(plan.found) == 1}
    if short := truncated_loops(slices, alone):
        detail = f"{len(short)} of its {len(slices)} loops stop short of the heartbeat"
        yield StackDefect(DefectKind.SHORT_LOOPS, detail, tuple(slice_.key for slice_ in short))

    ready = [one.plan for one in stack if one.plan.is_whole and not one.blocked]
    covered = _depths([slice_ for plan in ready for slice_ in plan.slices], normal)
    held = [
        one.plan
        for one in stack
        if len(stack) > 1
        and (one.plan.slices or one.plan.refusal or (one.plan.provisional and one.plan.is_gated))
        and not all(_has_slice_at(depth, covered) for depth in _depths(one.plan.found, normal))
    ]
    if held:
        yield StackDefect(
            DefectKind.SIBLING_HELD, f"{_series_label(held)} is held", _series_uids(held)
        )

    yield from _skipped_series_defects([one.plan for one in stack], depths, normal)

    if len(identities := {identity for plan in ready for identity in plan.identities}) > 1:
        detail = "its series differ in the patient's name, birth date, sex or accession number"
        yield StackDefect(DefectKind.SIBLINGS_DIFFER, detail, tuple(sorted(identities)))

    if lost := [
        image.sop_instance_uid for image in refused if _image_in_stack(image, plans[0], normal)
    ]:
        yield StackDefect(
            DefectKind.IMAGES_REFUSED, f"{len(lost)} of its images were refused", tuple(lost)
        )

    broke_off = max(one.broke_off for one in stack)
    if broke_off > max(one.released for one in stack) and expected <= 1:
        detail = "its sender broke off, and no header counts its slices"
        yield StackDefect(DefectKind.BROKE_OFF, detail, (str(broke_off),))


def _skipped_series_defects(
    plans: Sequence[SeriesPlan], depths: Sequence[float], normal: Vector
) -> Iterator[StackDefect]:
    """The defects that skipped series leave, where no other has their slices."""
    lacking = [
        plan
        for plan in plans
        if plan.left_out
        and not all(_has_slice_at(depth, depths) for depth in _depths(plan.found, normal))
    ]
    if by_size := [plan for plan in lacking if not plan.header.unreadable_cine_image]:
        detail = f"the site's rules leave out {_series_label(by_size)}, by its pixel size"
        yield StackDefect(DefectKind.LEFT_OUT, detail, _series_uids(by_size))
    if unread := [plan for plan in lacking if plan.header.unreadable_cine_image]:
        yield StackDefect(
            DefectKind.UNDECODABLE,
            f"{_series_label(unread)} cannot be decoded",
            _series_uids(unread),
        )


def _count_slices(plans: Sequence[SeriesPlan], normal: Vector) -> int:
    """The stack's number of slices. One that a later series repeats counts once."""
    count = 0
    earlier: list[float] = []
    for plan in plans:
        depths = _depths(plan.found, normal)
        count += len(plan.found) - sum(_has_slice_at(depth, earlier) for depth in depths)
        earlier += depths
    return count


def _depths(slices: Sequence[Slice], normal: Vector) -> list[float]:
    grids = (slice_.grid for slice_ in slices)
    return sorted(dot(normal, grid.origin_mm) for grid in grids if is_parallel(normal, grid.normal))


def _distinct_depths(depths: Sequence[float]) -> list[float]:
    distinct: list[float] = []
    for depth in depths:
        if not _has_slice_at(depth, distinct[-1:]):
            distinct.append(depth)
    return distinct


def _has_slice_at(depth_mm: float, others: Sequence[float]) -> bool:
    return any(abs(depth_mm - other) <= SAME_SLICE_MM for other in others)


def _series_label(plans: Sequence[SeriesPlan]) -> str:
    numbers = (str(plan.header.series_number or "without a number") for plan in plans)
    return f"series {', '.join(numbers)}"


def _series_uids(plans: Sequence[SeriesPlan]) -> tuple[str, ...]:
    return tuple(plan.header.series_instance_uid for plan in plans)
