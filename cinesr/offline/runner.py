"""Takes series through decoding, the network and encoding, which overlap from slice to slice."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from cinesr.arrays import Stored
from cinesr.dicom import limits
from cinesr.dicom.cine.decoding import DecodedSlice, decode_slice
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived.instances import DerivedInstance, derive_slice, slice_digest
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.errors import InputError
from cinesr.dicom.io.instance import Instance
from cinesr.errors import CinesrError, FidelityError, MismatchError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.strength import applied_denoise
from cinesr.offline.catalogue import Series
from cinesr.offline.stack_matrix import StackMatrices

if TYPE_CHECKING:
    from cinesr.models.inference import Model

SERIES_FAULTS = InputError, FidelityError, MismatchError
SLICES_AHEAD = 2  # of the one being encoded: one in the network, and one being decoded

Item = TypeVar("Item")
_Decoded = tuple[dict[str, Instance], DecodedSlice]


@dataclass(frozen=True)
class EnhancedSlice:
    """A slice that has been through the network, with all that its derived images are made from."""

    slice: Slice
    source: DecodedSlice
    stored: Stored
    check_failures: list[str]
    """The checks that it failed. With the shipped model there are none: a failed check raises."""
    instances: dict[str, Instance]
    provenance: Provenance

    def drafts(self) -> tuple[list[DerivedInstance], str]:
        """Its instances and their digest. They still have draft UIDs."""
        drafts = list(derive_slice(self.slice, self.stored, self.instances, self.provenance))
        return drafts, slice_digest(drafts)


class _RunControl:
    """Reports a run's progress, and stops the work on a series that is no longer wanted."""

    def __init__(self, ready: Sequence[Series], on_batch: Callable[[int], None]) -> None:
        self._wanted, self._on_batch = set(map(id, ready)), on_batch

    def check_wanted(self, series: Series) -> None:
        if id(series) not in self._wanted:
            raise CancelledError

    def advance(self, series: Series, frames: int) -> None:
        self.check_wanted(series)
        if frames:
            self._on_batch(frames)

    def finish(self, series: Series) -> None:
        self._wanted.remove(id(series))

    def finish_all(self) -> None:
        self._wanted.clear()


class _Decoder:
    """Decodes slices in turn. A multi-frame instance stays open from one slice to the next."""

    def __init__(self, ready: Sequence[Series], control: _RunControl) -> None:
        self._matrices, self._control = StackMatrices(ready), control
        self._opened: dict[str, Instance] = {}

    def decode(self, series: Series, slice_: Slice) -> _Decoded:
        self._control.check_wanted(series)
        is_first = slice_ is series.plan.slices[0]
        self._opened = series.open(slice_, {} if is_first else self._opened)
        return self._opened, self._matrices.apply(
            series, slice_, decode_slice(slice_, self._opened)
        )


class Enhancer:
    """Enhances whole series with one model and one set of options."""

    def __init__(self, model: str | Path, scale: float, denoise: float, device: str) -> None:
        limits.check_scale(scale)
        self._model, self._scale, self._device = model, scale, device
        self._denoise, checkpoint = denoise, find_checkpoint(model)
        strength = applied_denoise(checkpoint.card.architecture, denoise)
        self.provenance = Provenance(version("cinesr"), checkpoint.sha256, scale, denoise=strength)
        self._is_research = not checkpoint.is_shipped

    def run(
        self, ready: Sequence[Series], on_batch: Callable[[int], None] = lambda frames: None
    ) -> Generator[tuple[Series, Iterator[EnhancedSlice]]]:
        """Yields each series with its slices, which raise a fault in their turn.

        Decoding and the network have a thread each, and the caller's thread encodes. Close the
        generator when done.
        """
        if not ready:
            return  # importing torch takes seconds
        from cinesr.models.inference import load_model

        model, control = load_model(self._model, self._device), _RunControl(ready, on_batch)
        decoder = _Decoder(ready, control)
        with ThreadPoolExecutor(1) as decoding, ThreadPoolExecutor(1) as network:

            def submit(series: Series, slice_: Slice) -> Future[EnhancedSlice]:
                decoded = decoding.submit(decoder.decode, series, slice_)
                return network.submit(self._enhance, model, control, series, slice_, decoded)

            futures = _prefetched(submit(one, each) for one in ready for each in one.plan.slices)
            try:
                for series in ready:
                    its_futures = islice(futures, len(series.plan.slices))
                    yield series, map(Future.result, its_futures)
                    control.finish(series)
                    for unwanted in its_futures:  # what is left of a series that failed
                        unwanted.cancel()
            finally:
                control.finish_all()  # after an error or Ctrl-C, work stops at the next batch

    def _enhance(
        self,
        model: "Model",
        control: _RunControl,
        series: Series,
        slice_: Slice,
        decoded: Future[_Decoded],
    ) -> EnhancedSlice:
        """Runs the network on a slice once it is decoded. Faults and warnings name the slice."""
        from cinesr.pipeline import enhance_stored

        name = series.plan.name_of(slice_)
        failed_checks: list[CinesrError] = []
        note = failed_checks.append if self._is_research else None
        on_batch = partial(control.advance, series)
        try:
            instances, source = decoded.result()
            stored = enhance_stored(
                source, model, self._scale, on_batch, note, denoise=self._denoise
            )
        except SERIES_FAULTS as error:
            raise type(error)(f"{name}: {error}") from error
        check_failures = [f"{name}: {check}" for check in failed_checks]
        return EnhancedSlice(slice_, source, stored, check_failures, instances, self.provenance)


def _prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """Yields the items, having already drawn the SLICES_AHEAD that follow each."""
    queue = deque(islice(items, SLICES_AHEAD))
    while queue:
        queue.extend(islice(items, 1))
        yield queue.popleft()
