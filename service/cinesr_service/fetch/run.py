"""A fetch from start to end: find the studies, choose their series, and retrieve each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Protocol

from cinesr.dicom.cine.selection import Rules
from cinesr.node import open_node
from cinesr.node.ownership import is_serving
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination, split_address
from cinesr_service.fetch import series_filter
from cinesr_service.fetch.download import Downloader
from cinesr_service.fetch.pacs import Pacs, RetrievalError
from cinesr_service.fetch.query import FetchError, ListedSeries, ListedStudy, Query, is_one_uid
from cinesr_service.fetch.to_folder import FolderTarget
from cinesr_service.fetch.to_node import NodeTarget


class FetchResult(StrEnum):
    FETCHED = "fetched"
    PRESENT = "present"  # from an earlier run
    WANTED = "wanted"  # in a dry run
    SKIPPED = "skipped"
    NOT_FOUND = "not found"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True)
class FetchOutcome:
    """What became of a series, or of a query that found nothing."""

    result: FetchResult
    sentence: str
    study_uid: str | None = None
    images: int = 0


@dataclass(frozen=True)
class FetchProgress:
    studies_done: int
    studies: int
    images_done: int = 0  # of the series under way
    images: int = 0


class Target(Protocol):
    """Where fetched series go: a folder or the running node."""

    where: str

    def has(self, series: ListedSeries) -> bool: ...

    def retrieve(self, series: ListedSeries, on_progress: Callable[[int], None]) -> None:
        """Retrieves one series.

        Raises RetrievalError unless all of it came. `on_progress` gets the images there.
        """


def choose_pacs(settings: Settings, address: str | None = None) -> Destination:
    """The PACS at `address`, or the settings'. A destination at that address lends its TLS."""
    by_address = {d.address: d for d in settings.all_destinations if d.address}
    named = next((d.address for d in by_address.values() if d.name == "pacs"), None)
    if not (address := address or settings.fetch_from or named):
        raise FetchError("No PACS is set to fetch from: give --pacs, or set pacs or fetch_from.")
    try:
        split_address(address)
    except ValueError as error:
        raise FetchError(f"The setting --pacs is malformed: {error}.") from None
    return by_address.get(address) or Destination(name="pacs", address=address)


def fetch(
    settings: Settings,
    peer: Destination,
    queries: Sequence[Query],
    *,
    out: Path | None,
    rules: Rules | None = None,
    dry_run: bool = False,
    on_progress: Callable[[FetchProgress], None] = lambda _: None,
) -> Iterator[FetchOutcome]:
    """Fetches into the folder `out` or, with None, into the running node.

    Raises CinesrError where going on is useless. A rerun does the rest.
    """
    with ExitStack() as stack:
        pacs = stack.enter_context(closing(Pacs(settings, peer)))
        downloader = stack.enter_context(closing(Downloader(settings, pacs, may_listen=bool(out))))
        target: Target | None = None  # a dry run needs no node
        if out:
            target = FolderTarget(out, pacs, downloader)
        elif is_serving(settings):
            target = NodeTarget(stack.enter_context(closing(open_node(settings))), pacs)
        elif not dry_run:
            raise FetchError(
                f"No `cinesr serve` is running in {settings.data_dir}: give the node's --config "
                "or --data-dir, or fetch into a folder with --out."
            )
        run = _Run(pacs, downloader, target, rules or settings.rules, settings.marker, dry_run)
        yield from run.outcomes(queries, on_progress)


def fetch_accession(settings: Settings, accession_number: str) -> list[FetchOutcome]:
    """Fetches one study from the settings' PACS into the running node, and waits until it is there.

    For the console: `summary` and `succeeded` put the outcomes in words. Raises CinesrError.
    """
    query = Query(accession_number.strip())
    return list(fetch(settings, choose_pacs(settings), [query], out=None))


@dataclass(frozen=True)
class _Run:
    """One fetch, with its connections and options."""

    pacs: Pacs
    downloader: Downloader
    target: Target | None
    rules: Rules
    marker: str
    dry_run: bool

    def outcomes(
        self, queries: Sequence[Query], on_progress: Callable[[FetchProgress], None]
    ) -> Iterator[FetchOutcome]:
        studies: dict[str, ListedStudy] = {}
        for query in queries:
            if not (found := self.pacs.studies(query)):
                kind = "study" if query.accession_number else "MR study"
                yield FetchOutcome(FetchResult.NOT_FOUND, f"The PACS has no {kind} with {query}.")
            studies |= {study.uid: study for study in found}
        for done, study in enumerate(studies.values()):
            progress = FetchProgress(done, len(studies))
            on_progress(progress)
            yield from self._study(study, progress, on_progress)

    def _study(
        self,
        study: ListedStudy,
        progress: FetchProgress,
        on_progress: Callable[[FetchProgress], None],
    ) -> Iterator[FetchOutcome]:
        def show(images_done: int, images: int) -> None:
            on_progress(replace(progress, images_done=images_done, images=images))

        if not (listed := self.pacs.series(study) if is_one_uid(study.uid) else []):
            yield FetchOutcome(FetchResult.NOT_FOUND, f"The PACS lists no series in {study.label}.")
        for series in listed:
            result, words, images = self._series(series, listed, show)
            label = series_filter.label(series)
            yield FetchOutcome(
                result, f"{label[0].upper()}{label[1:]}: {words}.", study.uid, images
            )

    def _series(
        self, series: ListedSeries, listed: Sequence[ListedSeries], show: Callable[[int, int], None]
    ) -> tuple[FetchResult, str, int]:
        came = 0

        def count(images: int) -> None:
            nonlocal came
            came = images
            show(images, series.images)

        if reason := series_filter.skip_reason(series, listed, self.rules, self.marker):
            return FetchResult.SKIPPED, f"skipped ({reason})", 0
        if not is_one_uid(series.uid):
            return FetchResult.INCOMPLETE, "the PACS lists it without a valid UID", 0
        series = replace(series, images=series.images or len(self.pacs.image_uids(series)))
        if self.target and self.target.has(series):
            return FetchResult.PRESENT, f"already {self.target.where}", series.images
        if self.dry_run or not self.target:
            amount = _images(series.images) if series.images else "it"
            return FetchResult.WANTED, f"would fetch {amount}", series.images
        if not series_filter.is_named_as_a_cine(series, self.rules):
            sample = self.downloader.sample(series)
            if sample and (reason := series_filter.sample_skip_reason(sample)):
                return FetchResult.SKIPPED, f"skipped ({reason})", 0
        try:
            self.target.retrieve(series, count)
        except RetrievalError as error:
            share = f"{came} of its {series.images}" if series.images else came
            return FetchResult.INCOMPLETE, f"only {share} images came; {error}", came
        return FetchResult.FETCHED, f"fetched {_images(came)}", came


def summary(outcomes: Sequence[FetchOutcome]) -> str:
    """The whole fetch in a few sentences."""

    def amount(result: FetchResult) -> str | None:
        chosen = [outcome for outcome in outcomes if outcome.result == result]
        studies = len({outcome.study_uid for outcome in chosen})
        if not chosen:
            return None
        images, noun = sum(one.images for one in chosen), "study" if studies == 1 else "studies"
        return f"{len(chosen)} series ({_images(images)}) of {studies} {noun}"

    templates = {
        FetchResult.FETCHED: "Fetched {}.",
        FetchResult.WANTED: "Would fetch {}.",
        FetchResult.PRESENT: "Had {} already.",
        FetchResult.INCOMPLETE: "Got only part of {}: run it again for the rest.",
    }
    sentences = [text.format(found) for key, text in templates.items() if (found := amount(key))]
    if not sentences and any(outcome.result == FetchResult.SKIPPED for outcome in outcomes):
        sentences.append("No series that was found may be a cine.")
    if missed := sum(outcome.result == FetchResult.NOT_FOUND for outcome in outcomes):
        sentences.append(f"Found nothing for {missed} {'query' if missed == 1 else 'queries'}.")
    return " ".join(sentences)


def _images(number: int) -> str:
    return f"{number} image{'s' * (number != 1)}"


def succeeded(outcomes: Sequence[FetchOutcome]) -> bool:
    results = {outcome.result for outcome in outcomes} - {FetchResult.SKIPPED}
    return bool(results) and not results & {FetchResult.NOT_FOUND, FetchResult.INCOMPLETE}
