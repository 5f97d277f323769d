"""Finds what a stack lacks, also where each of its slices is a series of its own."""

from collections.abc import Mapping
from itertools import pairwise
from typing import TypeVar

from cinesr.dicom.geometry import Vector, degrees_between, dot
from cinesr.dicom.series import SeriesPlan

Key = TypeVar("Key")
_PARALLEL_DEGREES = 1
_REPEAT_MM = 2  # a slice that is scanned again may be planned a little to one side


def group_stacks(plans: Mapping[Key, SeriesPlan]) -> list[list[Key]]:
    """The chosen series that share study, frame of reference, protocol and orientation."""
    stacks: dict[tuple[str, ...], list[tuple[Vector, list[Key]]]] = {}
    for key, plan in plans.items():
        if not plan.slices:
            continue
        header, normal = plan.header, plan.slices[0].grid.normal
        kinship = header.study_instance_uid, header.frame_of_reference_uid, header.protocol
        for other, keys in stacks.setdefault(kinship, []):
            if degrees_between(normal, other) < _PARALLEL_DEGREES:
                keys.append(key)
                break
        else:
            stacks[kinship].append((normal, [key]))
    return [keys for kin in stacks.values() for _, keys in kin]


def stack_problems(plans: Mapping[Key, SeriesPlan]) -> dict[Key, str]:
    """For each series in an incomplete stack, why it is incomplete."""
    problems: dict[Key, str] = {}
    for stack in group_stacks(plans):
        if problem := _problem([plans[key] for key in stack]):
            problems |= dict.fromkeys(stack, f"the stack is incomplete: {problem}")
    return problems


def _problem(stack: list[SeriesPlan]) -> str | None:
    if len(stack) > 1 and (
        held := [plan.header.series_number for plan in stack if plan.hold_reason]
    ):
        return f"series {', '.join(str(number or 'without a number') for number in held)} is held"
    normal = stack[0].slices[0].grid.normal
    grids = [slice_.grid for plan in stack for slice_ in plan.slices]
    depths = sorted(
        dot(normal, grid.origin_mm)
        for grid in grids
        if degrees_between(normal, grid.normal) < _PARALLEL_DEGREES
    )
    gaps = [(far - near, near, far) for near, far in pairwise(depths) if far - near > _REPEAT_MM]
    if gaps and max(gaps)[0] > 1.6 * min(gaps)[0]:
        return "there is a gap between its slices at {1:z.1f} and {2:z.1f} mm".format(*max(gaps))
    return None
