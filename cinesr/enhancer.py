"""Takes series through decoding, the network and encoding, which overlap from slice to slice."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import TypeVar

from cinesr.dicom import limits
from cinesr.dicom.catalogue import Series
from cinesr.dicom.derived import DerivedInstance, derive_slice
from cinesr.dicom.errors import InputError
from cinesr.dicom.instance import Instance
from cinesr.dicom.pixels import DecodedSlice, decode_slice
from cinesr.dicom.provenance import Provenance
from cinesr.dicom.seal import slice_digest
from cinesr.dicom.slices import Slice
from cinesr.dicom.stored import Stored
from cinesr.errors import CinesrError, FidelityError, MismatchError
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.strength import applied_denoise
from cinesr.sizing import Sizes

SERIES_FAULTS = InputError, FidelityError, MismatchError
SLICES_AHEAD = 2  # of the one being encoded: one in the network, and one being decoded

Item = TypeVar("Item")
_Decoded = tuple[dict[str, Instance], DecodedSlice]


@dataclass(frozen=True)
class Sharpened:
    slice: Slice
    source: DecodedSlice
    stored: Stored
    doubts: list[str]
    """With the shipped model a failed check raises. With any other it is noted here."""
    derive: Callable[[], Iterator[DerivedInstance]]

    def drafts(self) -> tuple[list[DerivedInstance], str]:
        """Its instances and their digest. They are final once `seal.sealed` has had them."""
        drafts = list(self.derive())
        return drafts, slice_digest(drafts)


class Enhancer:
    def __init__(self, model: str | Path, scale: float, denoise: float, device: str) -> None:
        limits.check_scale(scale)
        self._model, self._scale, self._device = model, scale, device
        self._denoise, checkpoint = denoise, find_checkpoint(model)
        strength = applied_denoise(checkpoint.card.architecture, denoise)
        self.provenance = Provenance(version("cinesr"), checkpoint.sha256, scale, denoise=strength)
        self._is_research = not checkpoint.is_shipped

    def run(
        self, ready: Sequence[Series], on_batch: Callable[[int], None] = lambda frames: None
    ) -> Generator[tuple[Series, Iterator[Sharpened]]]:
        """Each series with its slices, which raise a fault in their turn. Close it when done.

        Decoding and the network have a thread each, and the caller's thread encodes.
        """
        if not ready:
            return  # importing torch takes seconds
        from cinesr.models.inference import load_model
        from cinesr.pipeline import enhance_stored

        model = load_model(self._model, self._device)
        wanted, sizes = set(map(id, ready)), Sizes(ready)
        opened: dict[str, Instance] = {}

        def advance(series: Series, frames: int = 0) -> None:
            if id(series) not in wanted:
                raise CancelledError
            if frames:
                on_batch(frames)

        def decode(series: Series, slice_: Slice) -> _Decoded:
            nonlocal opened
            advance(series)
            opened = series.open(slice_, opened if slice_ is not series.plan.slices[0] else {})
            return opened, sizes.apply(series, slice_, decode_slice(slice_, opened))

        def sharpen(series: Series, slice_: Slice, decoding: Future[_Decoded]) -> Sharpened:
            name = series.plan.name_of(slice_)
            doubts: list[CinesrError] = []
            note = doubts.append if self._is_research else None
            try:
                sources, decoded = decoding.result()
                stored = enhance_stored(
                    decoded,
                    model,
                    self._scale,
                    lambda frames: advance(series, frames),
                    note,
                    denoise=self._denoise,
                )
            except SERIES_FAULTS as error:
                raise type(error)(f"{name}: {error}") from error

            def encode() -> Iterator[DerivedInstance]:
                yield from derive_slice(slice_, stored, sources, self.provenance)

            said = [f"{name}: {doubt}" for doubt in doubts]
            return Sharpened(slice_, decoded, stored, said, encode)

        with ThreadPoolExecutor(1) as decoder, ThreadPoolExecutor(1) as network:
            results = _ahead(
                network.submit(sharpen, series, slice_, decoder.submit(decode, series, slice_))
                for series in ready
                for slice_ in series.plan.slices
            )
            try:
                for series in ready:
                    its_results = islice(results, len(series.plan.slices))
                    yield series, map(Future.result, its_results)
                    wanted.remove(id(series))
                    for unwanted in its_results:  # what is left of a series that failed
                        unwanted.cancel()
            finally:
                wanted.clear()  # after an error or Ctrl-C, the network stops at its next batch


def _ahead(items: Iterator[Item]) -> Iterator[Item]:
    queue = deque(islice(items, SLICES_AHEAD))
    while queue:
        queue.extend(islice(items, 1))
        yield queue.popleft()
