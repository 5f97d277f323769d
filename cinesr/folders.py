"""Finds the cines in a folder, and writes derived series to one. Needs no torch."""

import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cinesr.dicom.catalogue import Catalogue, catalogue
from cinesr.dicom.derived import DerivedInstance
from cinesr.dicom.errors import InputError
from cinesr.dicom.header import printable
from cinesr.dicom.loop import CineLoop
from cinesr.dicom.pixels import decode_slice
from cinesr.dicom.selection import ALL_VIEWS, DEFAULT_RULES, Rules
from cinesr.dicom.series import SeriesPlan
from cinesr.dicom.slices import Slice
from cinesr.errors import CinesrError


@dataclass(frozen=True)
class FolderLoop:
    loop: CineLoop
    paths: tuple[Path, ...]  # one a frame
    slice: Slice
    plan: SeriesPlan


def read_folder(folder: Path, rules: Rules = DEFAULT_RULES) -> Catalogue:
    """The series in every file under `folder`, whatever its name."""
    if not os.path.exists(folder):  # noqa: PTH110 - Path.exists raises where it may not look
        raise InputError(f"There is no file or folder {printable(str(folder))}.")
    found = catalogue(_files(folder, set()), rules)
    if not found.series and not found.refused:
        raise InputError(f"There are no DICOM images in {printable(str(folder))}.")
    return found


def read_loops(folder: Path | str, all_views: bool = False) -> Iterator[FolderLoop]:
    """Every whole slice of the short-axis cines, or of all cines, in stack order."""
    for series in read_folder(Path(folder), ALL_VIEWS if all_views else DEFAULT_RULES).series:
        files = {uid: file for uid, file in series.contents.items() if isinstance(file, Path)}
        for slice_, instances in series.opened_slices():
            if not slice_.problem:
                paths = tuple(files[frame.instance_uid] for frame in slice_.frames)
                yield FolderLoop(decode_slice(slice_, instances).loop, paths, slice_, series.plan)


def write_series(instances: Iterable[DerivedInstance], folder: Path) -> None:
    """Writes all of the instances into `folder` or, if one fails, none."""
    staging = folder.with_name(f".{folder.name}.partial")
    names = []
    try:
        shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
        staging.mkdir(parents=True)
        for instance in instances:
            names.append(f"{instance.instance_number:05}-{instance.sop_instance_uid[-12:]}.dcm")
            (staging / names[-1]).write_bytes(instance.data)
        if folder.exists():
            for name in names:
                (staging / name).replace(folder / name)
        else:
            staging.rename(folder)
    except OSError as error:
        where = printable(str(folder.parent))
        raise CinesrError(f"Cannot write to {where}: {error.strerror}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Follows links, but never in a circle. A folder that cannot be listed is given as a file."""
    try:
        if path.is_file():
            yield path
        elif path.is_dir() and (real := path.resolve()) not in visited:
            visited.add(real)
            for child in sorted(path.iterdir()):
                if not child.match(".SR-*.partial"):  # a killed run's last file is cut short
                    yield from _files(child, visited)
    except OSError:
        yield path  # so that it is reported as unreadable, not passed over
