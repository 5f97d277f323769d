"""Sorts a heap of instances into planned series, as the node would on receiving them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from cinesr.dicom.cine.selection import Rules, skip_reason
from cinesr.dicom.cine.series import TWO_IDENTITIES_REASON, SeriesPlan, plan_series
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.cine.stacks import DefectKind, ReceivedSeries, StackVerdict, judge_study
from cinesr.dicom.errors import InputError, NotDicomError
from cinesr.dicom.headers.digest import content_digest
from cinesr.dicom.headers.header import Header, printable
from cinesr.dicom.headers.read_header import (
    instance_uid,
    read_header,
    read_refused_header,
    series_key,
    study_key,
)
from cinesr.dicom.io.instance import Instance, open_instance

Content = Path | bytes


@dataclass(frozen=True)
class Series:
    """One series from files: its plan, its instances and its stack."""

    plan: SeriesPlan
    contents: dict[str, Content]
    """Its instances, by SOP Instance UID."""
    hold_reason: str | None
    stack: StackVerdict[str] | None
    """Its stack, which names series by their keys."""

    @property
    def stack_problem(self) -> str | None:
        """What would hold it in the node, though it can be enhanced."""
        return self.stack.problem if self.stack and self.is_ready else None

    @property
    def label(self) -> str:
        """The series' number, description and folder, as numbers recur from study to study."""
        content = next(iter(self.contents.values()))
        place = f" in {printable(str(content.parent))}" if isinstance(content, Path) else ""
        return self.plan.header.label + place

    @property
    def is_ready(self) -> bool:
        return bool(self.plan.slices) and not self.hold_reason

    def open(self, slice_: Slice, earlier: dict[str, Instance]) -> dict[str, Instance]:
        """A slice's instances. One that holds a whole stack may come from `earlier`."""
        return {
            uid: earlier.get(uid) or open_instance(self.contents[uid])
            for uid in slice_.instance_uids
        }

    def opened_slices(self) -> Iterator[tuple[Slice, dict[str, Instance]]]:
        opened: dict[str, Instance] = {}
        for slice_ in self.plan.slices:
            opened = self.open(slice_, opened)
            yield slice_, opened


@dataclass(frozen=True)
class Catalogue:
    """The series in a set of files, and the files that could not be used."""

    series: list[Series]
    refused: list[tuple[Content, str]]
    """DICOM that is damaged or past a limit, with the reason."""
    not_dicom: int


@dataclass
class _SeriesInstances:
    """One series' instances, by SOP Instance UID."""

    headers: dict[str, Header] = field(default_factory=dict)
    contents: dict[str, Content] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    refused: dict[str, Header] = field(default_factory=dict)
    conflict: bool = False

    def add(self, instance: Instance, rules: Rules) -> None:
        self.seen.add(uid := instance_uid(instance))
        try:
            header = read_header(instance)
        except InputError:
            if (refused := read_refused_header(instance)) and not skip_reason(refused, rules):
                self.refused[uid] = refused
            raise
        if uid not in self.headers:
            self.headers[uid], self.contents[uid] = header, instance.content
        elif header.frames and not header.unreadable_cine_image:
            self.conflict |= content_digest(instance) != content_digest(self.contents[uid])

    @property
    def fault(self) -> str | None:
        if self.conflict:
            return "two different images have the same SOP Instance UID, so one copy must go"
        lost = len(self.seen) - len(self.headers)
        return f"{lost} of its files cannot be used" if lost else None


def catalogue(contents: Iterable[Content], rules: Rules) -> Catalogue:
    """Sorts instances into planned series. It decodes pixels only to compare two copies of one."""
    studies: dict[str, dict[str, _SeriesInstances]] = {}
    refused, not_dicom = [], 0
    for content in contents:
        try:
            instance = open_instance(content)
            if instance.sop_class_uid != MediaStorageDirectoryStorage:
                by_series = studies.setdefault(study_key(instance.tags), {})
                by_series.setdefault(series_key(instance.tags), _SeriesInstances()).add(
                    instance, rules
                )
        except NotDicomError:
            not_dicom += 1
        except InputError as error:
            refused.append((content, str(error)))
    series = [one for by_series in studies.values() for one in _judge_study(by_series, rules)]
    series.sort(key=lambda one: _reading_order(one.plan.header))
    return Catalogue(series, refused, not_dicom)


def _judge_study(by_series: dict[str, _SeriesInstances], rules: Rules) -> Iterator[Series]:
    received = {
        key: ReceivedSeries(
            plan_series(list(instances.headers.values()), rules), blocked=bool(instances.fault)
        )
        for key, instances in by_series.items()
        if instances.headers
    }
    refused = [
        header
        for instances in by_series.values()
        for uid, header in instances.refused.items()
        if uid not in instances.headers
    ]
    verdict = judge_study(received, refused)
    stacks = {key: stack for stack in verdict.stacks for key in stack.keys}
    for key, plan in verdict.plans.items():
        instances, stack = by_series[key], stacks.get(key)
        reason = _hold_reason(plan, instances, stack) if stack and plan.slices else None
        yield Series(plan, instances.contents, reason, stack)


def _hold_reason(
    plan: SeriesPlan, instances: _SeriesInstances, stack: StackVerdict[str]
) -> str | None:
    promises = (
        defect.detail
        for defect in stack.defects
        if defect.kind == DefectKind.FEWER_SLICES_THAN_STATED
    )
    mixed = TWO_IDENTITIES_REASON if len(plan.identities) > 1 else None
    return plan.hold_reason or instances.fault or mixed or next(promises, None)


def _reading_order(header: Header) -> tuple[str, int, str]:
    return header.study_instance_uid, header.series_number or 0, header.series_key
