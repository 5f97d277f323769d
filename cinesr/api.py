"""DICOM in, DICOM out, without a node: data sets to data sets, and files to files."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydicom import Dataset

from cinesr.dicom import limits
from cinesr.dicom.catalogue import Catalogue, Series, catalogue
from cinesr.dicom.derived import DerivedInstance, derive_slice
from cinesr.dicom.errors import InputError
from cinesr.dicom.header import printable
from cinesr.dicom.instance import to_bytes
from cinesr.dicom.loop import CineLoop
from cinesr.dicom.pixels import decode_slice
from cinesr.dicom.provenance import Provenance
from cinesr.dicom.selection import ALL_VIEWS, DEFAULT_RULES
from cinesr.errors import CinesrError, FidelityError, MismatchError
from cinesr.folders import read_folder, write_series
from cinesr.models.checkpoint import find_checkpoint

if TYPE_CHECKING:
    from cinesr.models.inference import Model


_SERIES_FAULTS = InputError, FidelityError, MismatchError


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
    device: str = "auto",
    all_views: bool = False,
) -> list[Dataset]:
    """The derived images of the short-axis cines among `datasets`, in the order of their sources.

    Other series are passed over. Raises `InputError` if that leaves nothing, or if a cine is
    incomplete or damaged, and `FidelityError` if a result fails its check; with any model but
    the shipped one, that is a warning.
    """
    enhancer = _Enhancer(model, scale, device)
    contents = [
        _encoded(one) for one in ([datasets] if isinstance(datasets, Dataset) else datasets)
    ]
    found = catalogue(contents, ALL_VIEWS if all_views else DEFAULT_RULES)
    left = list(_left_out(found))
    faults = [outcome for outcome in left if outcome.state != "skipped"]
    if faults or not any(series.is_ready for series in found.series):
        reasons = "; ".join(map(str, (faults or left)[:3])) or "no images were given"
        raise InputError(f"Nothing was enhanced: {reasons}.")
    given_at = {id(content): at for at, content in enumerate(contents)}
    derived = [
        (given_at[id(series.contents[instance.source_instance_uid])], instance.dataset())
        for series in found.series
        for instance in enhancer.derive(series, warnings.warn)
    ]
    return [dataset for _, dataset in sorted(derived, key=lambda pair: pair[0])]


def enhance_folder(
    source: Path | str,
    destination: Path | str,
    *,
    model: str | Path = "default",
    scale: float = 2.0,
    device: str = "auto",
    all_views: bool = False,
    preview: Path | str | None = None,
    on_progress: Callable[[int, int], None] | None = None,
    on_outcome: Callable[[Outcome], None] | None = None,
) -> list[Outcome]:
    """Enhances the short-axis cines under `source`, each into a folder under `destination`.

    A series is written whole or not at all, and a second run writes the same files again.
    `on_progress` gets the frames done and the frames in all. `preview` names an animation to write
    of the first cine's middle slice.
    """
    source, destination = Path(source), Path(destination)
    if preview is not None:
        _check_preview(preview := Path(preview), destination)
    enhancer = _Enhancer(model, scale, device)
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

    def report(outcome: Outcome) -> None:
        outcomes.append(outcome)
        if on_outcome:
            on_outcome(outcome)

    for outcome in _left_out(found):
        report(outcome)
    on_batch(0)
    for series in ready:
        report(enhancer.write(series, destination, on_batch, keep_middle=preview is not None))
    if preview and enhancer.middle:
        from cinesr.preview import write_preview

        write_preview(*enhancer.middle, preview)
    return outcomes


class _Enhancer:
    def __init__(self, model: str | Path, scale: float, device: str) -> None:
        limits.check_scale(scale)
        self.model_name, self.scale, self.device = model, scale, device
        weights = find_checkpoint(model).sha256
        self.provenance = Provenance(version("cinesr"), weights, scale)
        self.is_research = weights != find_checkpoint().sha256
        self.middle: tuple[CineLoop, CineLoop] | None = None

    @cached_property
    def model(self) -> "Model":
        from cinesr.models.inference import load_model  # torch takes seconds: only if there is work

        return load_model(self.model_name, self.device)

    def derive(
        self,
        series: Series,
        on_doubt: Callable[[str], None],
        on_batch: Callable[[int], None] | None = None,
        keep_middle: bool = False,
    ) -> Iterator[DerivedInstance]:
        """Holds one slice in memory at a time.

        With the shipped model a failed check raises. With any other it goes to `on_doubt`.
        """
        from cinesr.pipeline import enhance_slice

        plan = series.plan
        for slice_, instances in series.opened_slices():
            doubts: list[CinesrError] = []
            note = doubts.append if self.is_research else None
            try:
                decoded = decode_slice(slice_, instances)
                sharp = enhance_slice(decoded.loop, self.model, self.scale, on_batch, note)
            except _SERIES_FAULTS as error:
                raise type(error)(f"{plan.name_of(slice_)}: {error}") from error
            for doubt in doubts:
                on_doubt(f"{plan.name_of(slice_)}: {doubt}")
            if keep_middle and not self.middle and slice_ is plan.slices[len(plan.slices) // 2]:
                self.middle = decoded.loop, sharp
            yield from derive_slice(slice_, decoded.stored(sharp), instances, self.provenance)

    def write(
        self, series: Series, destination: Path, on_batch: Callable[[int], None], keep_middle: bool
    ) -> Outcome:
        header = series.plan.header
        series_uid = self.provenance.series_uid(header.series_key)
        folder = destination / f"SR-{header.series_number or 0}-{series_uid[-10:]}"
        doubts: list[str] = []
        try:
            write_series(self.derive(series, doubts.append, on_batch, keep_middle), folder)
        except _SERIES_FAULTS as error:
            return Outcome(series.label, "failed", str(error))
        images = sum(len(slice_.frames) for slice_ in series.plan.slices)
        notes = [
            f"{images} images to {folder}",
            series.stack_problem,
            f"IN DOUBT, {doubts[0]}" if doubts else None,
            f"and {len(doubts) - 1} more doubts" if len(doubts) > 1 else None,
        ]
        return Outcome(series.label, "done", "; ".join(filter(None, notes)), folder)


def _check_preview(file: Path, destination: Path) -> None:
    """The preview is written last, but a mistake in its name must not wait for the work."""
    from cinesr.preview import check_format

    name = printable(str(file))
    check_format(file)
    folder = file.parent.resolve()
    if not (folder.is_dir() or destination.resolve().is_relative_to(folder)):
        raise CinesrError(f"Cannot write the preview {name}: its folder does not exist.")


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
