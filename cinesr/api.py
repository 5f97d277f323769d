"""DICOM in, DICOM out, without a node: data sets to data sets, and files to files."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Literal

from pydicom import Dataset, dcmread

from cinesr.dicom.cine.selection import ALL_VIEWS, DEFAULT_RULES
from cinesr.dicom.derived.instances import DerivedInstance
from cinesr.dicom.derived.uids import hash_slice_digests
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import printable
from cinesr.dicom.io.compression import Compression, check_compression
from cinesr.dicom.io.instance import to_bytes
from cinesr.dicom.io.jpeg_ls import compressed_parts
from cinesr.errors import CinesrError
from cinesr.folders import read_folder, write_series
from cinesr.models.strength import DEFAULT_DENOISE
from cinesr.offline.catalogue import Catalogue, Series, catalogue
from cinesr.offline.runner import SERIES_FAULTS, EnhancedSlice, Enhancer


@dataclass(frozen=True)
class Outcome:
    """What became of one series, or of one file that could not be read."""

    subject: str
    state: Literal["done", "skipped", "incomplete", "failed"]
    detail: str
    folder: Path | None = None

    def __str__(self) -> str:
        return printable(f"{self.subject}: {self.state}, {self.detail}")


def enhance(
    datasets: Iterable[Dataset] | Dataset,
    *,
    model: str | Path = "default",
    scale: float = 2.0,
    denoise: float = DEFAULT_DENOISE,
    device: str = "auto",
    all_views: bool = False,
    compression: Compression = "none",
) -> list[Dataset]:
    """The derived images of the short-axis cines among `datasets`, in the order of their sources.

    Other series are passed over. Raises `InputError` if that leaves nothing, or if a cine is
    incomplete or damaged, and `FidelityError` if a result fails its check; with any model but
    the shipped one, that is a warning. So is a slice that is missing from a stack.
    """
    check_compression(compression)
    enhancer = Enhancer(model, scale, denoise, device)
    contents = [
        _encoded(one) for one in ([datasets] if isinstance(datasets, Dataset) else datasets)
    ]
    found = catalogue(contents, ALL_VIEWS if all_views else DEFAULT_RULES)
    left = list(_left_out(found))
    faults = [outcome for outcome in left if outcome.state != "skipped"]
    ready = [series for series in found.series if series.is_ready]
    if faults or not ready:
        reasons = "; ".join(map(str, (faults or left)[:3])) or "no images were given"
        raise InputError(f"Nothing was enhanced: {reasons}.")
    for problem in dict.fromkeys(filter(None, (series.stack_problem for series in ready))):
        warnings.warn(problem, stacklevel=2)
    given_at = {id(content): at for at, content in enumerate(contents)}
    derived = []
    with closing(enhancer.run(ready)) as results:
        for series, slices in results:
            drafted = []
            for enhanced in slices:
                for failure in enhanced.check_failures:
                    warnings.warn(failure, stacklevel=2)
                drafted.append(enhanced.drafts())
            series_digest = hash_slice_digests(digest for _, digest in drafted)
            derived += [
                (given_at[id(series.contents[one.source_instance_uid])], _dataset(one, compression))
                for drafts, digest in drafted
                for one in (draft.with_final_uids(series_digest, digest) for draft in drafts)
            ]
    return [dataset for _, dataset in sorted(derived, key=lambda pair: pair[0])]


def enhance_folder(
    source: Path | str,
    destination: Path | str,
    *,
    model: str | Path = "default",
    scale: float = 2.0,
    denoise: float = DEFAULT_DENOISE,
    device: str = "auto",
    all_views: bool = False,
    compression: Compression = "none",
    preview: Path | str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """Enhances the short-axis cines under `source`, each into a folder under `destination`.

    A series is written whole or not at all, and a second run writes the same files again.
    `on_progress` gets the frames done and the frames in all, on another thread. `preview` names an
    animation to write of the first cine's middle slice.
    """
    source, destination = Path(source), Path(destination)
    check_compression(compression)
    if preview is not None:
        _check_preview(preview := Path(preview), destination)
    enhancer = Enhancer(model, scale, denoise, device)
    found = read_folder(source, ALL_VIEWS if all_views else DEFAULT_RULES)
    ready = [series for series in found.series if series.is_ready]
    slices = [slice_ for series in ready for slice_ in series.plan.slices]
    done, total = 0, sum(len(slice_.frames) for slice_ in slices)

    def on_batch(frames: int) -> None:
        nonlocal done
        done += frames
        if on_progress:
            on_progress(done, total)

    outcomes = []
    middle: list[EnhancedSlice] = []

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)

    def keep_middle(series: Series, enhanced: EnhancedSlice) -> EnhancedSlice:
        its_slices = series.plan.slices
        if preview and not middle and enhanced.slice is its_slices[len(its_slices) // 2]:
            middle.append(enhanced)
        return enhanced

    for outcome in _left_out(found):
        report(outcome)
    on_batch(0)
    with closing(enhancer.run(ready, on_batch)) as results:
        for series, its_slices in results:
            report(
                _write(
                    series, map(partial(keep_middle, series), its_slices), destination, compression
                )
            )
    if preview and middle:
        from cinesr.preview import write_preview

        decoded = middle[0].source
        after = decoded.signal(middle[0].stored)
        write_preview(decoded.loop.grid, decoded.loop.pixels, after, preview)
    return outcomes


def _write(
    series: Series, slices: Iterable[EnhancedSlice], destination: Path, compression: Compression
) -> Outcome:
    check_failures: list[str] = []

    def drafts() -> Iterator[tuple[list[DerivedInstance], str]]:
        for enhanced in slices:
            check_failures.extend(enhanced.check_failures)
            yield enhanced.drafts()

    try:
        folder = write_series(drafts(), series.plan.header, destination, compression)
    except SERIES_FAULTS as error:
        return Outcome(series.label, "failed", str(error))
    images = sum(len(slice_.frames) for slice_ in series.plan.slices)
    notes = [
        f"{images} images to {folder}",
        series.stack_problem,
        f"IN DOUBT, {check_failures[0]}" if check_failures else None,
        f"and {len(check_failures) - 1} more doubts" if len(check_failures) > 1 else None,
    ]
    return Outcome(series.label, "done", "; ".join(filter(None, notes)), folder)


def _check_preview(file: Path, destination: Path) -> None:
    """Checks the preview's path before any work is done, as the preview is written last."""
    from cinesr.preview import check_format

    name = printable(str(file))
    check_format(file)
    folder = file.parent.resolve()
    if not (folder.is_dir() or destination.resolve().is_relative_to(folder)):
        raise CinesrError(f"Cannot write the preview {name}: its folder does not exist.")


def _dataset(instance: DerivedInstance, compression: Compression) -> Dataset:
    if compression == "none":
        return instance.dataset()
    return dcmread(BytesIO(b"".join(compressed_parts(instance.data))))


def _encoded(dataset: Dataset) -> bytes:
    if not isinstance(dataset, Dataset):
        raise TypeError(f"enhance takes pydicom data sets, not {type(dataset).__name__}")
    return to_bytes(dataset)


def _left_out(found: Catalogue) -> Iterator[Outcome]:
    for content, reason in found.refused:
        yield Outcome(str(content) if isinstance(content, Path) else "a data set", "failed", reason)
    for series in found.series:
        plan = series.plan
        if plan.refusal:
            yield Outcome(series.label, "failed", plan.refusal)
        elif plan.skip_reason:
            yield Outcome(series.label, "skipped", plan.skip_reason)
        elif series.hold_reason:
            yield Outcome(series.label, "incomplete", series.hold_reason)
