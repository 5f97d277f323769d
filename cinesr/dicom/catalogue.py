"""Sorts a heap of instances into planned series, as the node would on receiving them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from cinesr.dicom.digest import content_digest
from cinesr.dicom.errors import InputError, NotDicomError
from cinesr.dicom.header import Header, printable
from cinesr.dicom.instance import Instance, open_instance
from cinesr.dicom.reading import instance_uid, read_header, series_key
from cinesr.dicom.selection import Rules
from cinesr.dicom.series import SeriesPlan, plan_series
from cinesr.dicom.slices import Slice
from cinesr.dicom.stacks import stack_problems

Content = Path | bytes


@dataclass(frozen=True)
class Series:
    plan: SeriesPlan
    contents: dict[str, Content]
    """By SOP Instance UID."""
    hold_reason: str | None
    stack_problem: str | None

    @property
    def label(self) -> str:
        """Series numbers recur from study to study, so a series from files says where it lies."""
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
    series: list[Series]
    refused: list[tuple[Content, str]]
    """DICOM that is damaged or past a limit, with the reason."""
    not_dicom: int


@dataclass
class _Pile:
    """One series' instances, by SOP Instance UID."""

    headers: dict[str, Header] = field(default_factory=dict)
    contents: dict[str, Content] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)
    conflict: bool = False

    def add(self, instance: Instance) -> None:
        self.seen.add(uid := instance_uid(instance))
        header = read_header(instance)
        if uid not in self.headers:
            self.headers[uid], self.contents[uid] = header, instance.content
        elif header.frames and content_digest(instance) != content_digest(self.contents[uid]):
            self.conflict = True

    def hold_reason(self, plan: SeriesPlan) -> str | None:
        if plan.hold_reason or not plan.slices:
            return plan.hold_reason
        if self.conflict:
            return "two different images have the same SOP Instance UID, so one copy must go"
        if lost := len(self.seen) - len(self.headers):
            return f"{lost} of its files cannot be used"
        if plan.promises_more:
            found, promised = len(plan.found), plan.header.slice_count
            return f"it has {found} of the {promised} slices that its headers promise"
        return None


def catalogue(contents: Iterable[Content], rules: Rules) -> Catalogue:
    """Reads every header, and decodes pixels only to compare two copies of one instance."""
    piles: dict[str, _Pile] = {}
    refused, not_dicom = [], 0
    for content in contents:
        try:
            instance = open_instance(content)
            if instance.sop_class_uid != MediaStorageDirectoryStorage:
                piles.setdefault(series_key(instance.tags), _Pile()).add(instance)
        except NotDicomError:
            not_dicom += 1
        except InputError as error:
            refused.append((content, str(error)))
    plans = {
        key: plan_series(list(pile.headers.values()), rules)
        for key, pile in piles.items()
        if pile.headers
    }
    stacks = stack_problems(plans)
    series = []
    for key, plan in sorted(plans.items(), key=lambda item: _reading_order(item[1].header)):
        series.append(
            Series(plan, piles[key].contents, piles[key].hold_reason(plan), stacks.get(key))
        )
    return Catalogue(series, refused, not_dicom)


def _reading_order(header: Header) -> tuple[str, int, str]:
    return header.study_instance_uid, header.series_number or 0, header.series_key
