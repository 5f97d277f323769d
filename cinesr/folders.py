"""Finds the cines in a folder, and writes derived series to one. Needs no torch."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.cine.selection import ALL_VIEWS, DEFAULT_RULES, Rules
from cinesr.dicom.cine.series import SeriesPlan
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived.instances import DerivedHeader, DerivedInstance
from cinesr.dicom.derived.uids import hash_slice_digests
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import Header, printable
from cinesr.dicom.io.compression import Compression
from cinesr.dicom.io.jpeg_ls import compressed_header, compressed_parts
from cinesr.errors import CinesrError
from cinesr.offline.catalogue import Catalogue, catalogue


@dataclass(frozen=True)
class FolderLoop:
    """One whole slice from a folder, decoded, with its files and its series."""

    loop: CineLoop
    paths: tuple[Path, ...]  # one a frame
    slice: Slice
    plan: SeriesPlan


def read_folder(folder: Path, rules: Rules = DEFAULT_RULES) -> Catalogue:
    """The series in every file under `folder`, whatever its name."""
    found = catalogue(list_files(folder), rules)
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


def write_series(
    slices: Iterable[tuple[Sequence[DerivedInstance], str]],
    header: Header,
    destination: Path,
    compression: Compression = "none",
) -> Path:
    """Writes a series into a folder under `destination`: all of it or, after a fault, nothing.

    `slices` gives each one's drafts and digest. The UIDs follow from all of them, so they are
    written over the drafts' at the end, and memory holds no more than a slice.
    """
    stem = f"SR-{header.series_number or 0}"
    staging = destination / f".{stem}-{header.series_key[:10]}.partial"
    draft_headers: list[tuple[DerivedHeader, str]] = []
    compress = compression == "jpeg-ls"
    try:
        shutil.rmtree(staging, ignore_errors=True)  # left by a run that was killed
        staging.mkdir(parents=True)
        for drafts, digest in slices:
            for draft in drafts:
                with (staging / draft.sop_instance_uid).open("wb") as draft_file:
                    draft_file.writelines(
                        compressed_parts(draft.data) if compress else draft.parts()
                    )
                draft_headers.append((draft.header(), digest))
        series_digest = hash_slice_digests({digest for _, digest in draft_headers})
        for drafted, digest in draft_headers:
            final = drafted.with_final_uids(series_digest, digest)
            name = f"{final.instance_number:05}-{final.sop_instance_uid[-12:]}.dcm"
            with (staging / drafted.sop_instance_uid).rename(staging / name).open("r+b") as file:
                file.write(
                    compressed_header(final.encoded_header) if compress else final.encoded_header
                )
        folder = destination / f"{stem}-{final.series_instance_uid[-10:]}"
        if folder.exists():
            for path in list(staging.iterdir()):
                path.replace(folder / path.name)
        else:
            staging.rename(folder)
        return folder
    except OSError as error:
        where = printable(str(destination))
        raise CinesrError(f"Cannot write to {where}: {error.strerror}.") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def list_files(folder: Path) -> Iterator[Path]:
    """Every file under `folder`, in order of name."""
    if not os.path.exists(folder):  # noqa: PTH110 - Path.exists raises where it may not look
        raise InputError(f"There is no file or folder {printable(str(folder))}.")
    return _files(folder, set())


def _files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """The files under `path`, following links but never in a circle.

    A folder that cannot be listed is given as a file.
    """
    try:
        if path.is_file():
            yield path
        elif path.is_dir() and (real := path.resolve()) not in visited:
            visited.add(real)
            for child in sorted(path.iterdir()):
                if not child.match(".*.partial"):  # a killed run's last file is cut short
                    yield from _files(child, visited)
    except OSError:
        yield path  # so that it is reported as unreadable, not passed over
