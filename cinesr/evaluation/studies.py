"""A folder of cines, read one study at a time, so that memory does not grow with their number."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from cinesr.dicom.cine.decoding import DecodedSlice, decode_slice
from cinesr.dicom.cine.selection import Rules, view_of
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.cine.spacing import SAME_SLICE_MM
from cinesr.dicom.errors import InputError
from cinesr.dicom.geometry import dot, is_parallel
from cinesr.dicom.headers.header import printable
from cinesr.dicom.headers.read_header import study_key
from cinesr.dicom.io.dataset import Tags
from cinesr.dicom.io.instance import Instance, open_instance
from cinesr.folders import list_files
from cinesr.offline.catalogue import Series, catalogue


@dataclass(frozen=True, eq=False)
class CineSlice:
    """A whole slice, not yet decoded."""

    series: Series
    slice: Slice

    @property
    def paths(self) -> tuple[Path, ...]:
        """The file of each frame."""
        files = (self.series.contents[frame.instance_uid] for frame in self.slice.frames)
        return tuple(file for file in files if isinstance(file, Path))

    def tags(self) -> Tags:
        """The first frame's attributes."""
        return open_instance(self.paths[0]).frame_tags(self.slice.frames[0].index)

    def decode(self) -> tuple[DecodedSlice, dict[str, Instance]]:
        sources = self.series.open(self.slice, {})
        try:
            return decode_slice(self.slice, sources), sources
        except InputError as error:
            raise InputError(f"Cannot read {self.series.label}: {error}.") from None


@dataclass(frozen=True)
class EvaluationStudy:
    """One study's whole cine slices, and its short-axis stack."""

    uid: str
    folder: Path
    day: date | None
    cines: tuple[CineSlice, ...]
    stack: tuple[CineSlice, ...]
    """The largest short-axis stack, in order of depth. It may be empty."""
    depths_mm: tuple[float, ...]
    """The depth of each slice of the stack."""
    stack_problem: str | None
    """What the stack lacks."""


def list_studies(data: Path) -> list[list[str]]:
    """Each study's files, as text, which is the least that they can be kept in."""
    studies = defaultdict(list)
    for file in list_files(data):
        with suppress(InputError):  # a hole that it leaves is found with the rest of the series
            tags = open_instance(file).tags
            studies[tags.text("StudyInstanceUID"), study_key(tags)].append(str(file))
    if not studies:
        raise InputError(f"There are no DICOM images in {printable(str(data))}.")
    return [files for _, files in sorted(studies.items())]


def read_study(files: list[str], rules: Rules) -> EvaluationStudy | None:
    """Reads one study's files. None if the rules take no whole cine of it."""
    series = catalogue(map(Path, files), rules).series
    cines = [CineSlice(each, one) for each in series for one in each.plan.slices if not one.problem]
    if not cines:
        return None
    stacks = defaultdict(list)
    for cine in cines:
        stacks[cine.series.stack and cine.series.stack.keys].append(cine)
    placed = max(map(_short_axis, stacks.values()), key=len)
    stack = tuple(cine for _, cine in placed)
    problems = (cine.series.stack_problem or cine.series.hold_reason for cine in stack)
    header = cines[0].series.plan.header
    folder = Path(os.path.commonpath([cine.paths[0].parent for cine in cines]))
    return EvaluationStudy(
        uid=header.study_instance_uid,
        folder=folder,
        day=header.study_day,
        cines=tuple(cines),
        stack=stack,
        depths_mm=tuple(depth for depth, _ in placed),
        stack_problem=next(filter(None, problems), None),
    )


def _short_axis(cines: list[CineSlice]) -> list[tuple[float, CineSlice]]:
    """The slices in the commonest plane and matrix, with their depths, if that is the short axis.

    Of a repeated slice, the later counts.
    """
    layouts = [(c.slice.grid.shape, *(round(n, 2) for n in c.slice.grid.normal)) for c in cines]
    [(layout, count)] = Counter(layouts).most_common(1)
    usual = cines[layouts.index(layout)]
    shape, normal = usual.slice.grid.shape, usual.slice.grid.normal
    if view_of(usual.series.plan.header, normal, count) != "short-axis":
        return []
    placed: list[tuple[float, CineSlice]] = []
    for cine in cines:
        grid = cine.slice.grid
        if grid.shape == shape and is_parallel(grid.normal, normal):
            depth = dot(normal, grid.origin_mm)
            placed = [each for each in placed if abs(each[0] - depth) > SAME_SLICE_MM]
            placed.append((depth, cine))
    return sorted(placed, key=lambda each: each[0])


def scanner_of(tags: Tags) -> str:
    """The scanner's maker, model, field strength and station name, as far as they are given."""
    encodings, tesla = tags.encodings(), tags.number("MagneticFieldStrength")
    maker, model, station = (
        tags.decoded_text(keyword, encodings)
        for keyword in ("Manufacturer", "ManufacturerModelName", "StationName")
    )
    parts = maker, model, f"{tesla:.2g} T" if tesla else "", f"({station})" if station else ""
    return printable(" ".join(filter(None, parts)))[:160] or "An unnamed scanner"


def phase_axis_of(tags: Tags) -> int:
    """The phase-encoding axis: 0 if its lines are the rows, or if the header is silent."""
    if direction := tags.text("InPlanePhaseEncodingDirection"):
        return int(direction == "ROW")
    matrix = tags.numbers("AcquisitionMatrix")
    return int(len(matrix) == 4 and not matrix[0] and matrix[2] > 0)


def heartbeats_of(tags: Tags) -> int | None:
    """The heartbeats that a slice took, if the header says. Siemens says so in a comment."""
    comment = re.search(r"(\d{1,2}) heartbeats", tags.text("ImageComments"))
    beats = int(comment[1]) if comment else tags.integer("IntervalsAcquired")
    return beats if 2 <= beats <= 40 else None
