"""Gives a stack one output matrix. Needs no torch.

The spectrum can show a different acquired matrix from slice to slice, so the first decides for all.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from cinesr.dicom.cine.decoding import DecodedSlice, decode_slice
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.errors import InputError
from cinesr.kspace.band import measure_band
from cinesr.offline.catalogue import Series

Matrix = tuple[int, int]


def nominal_matrix(loop: CineLoop) -> Matrix:
    return measure_band(loop.pixels, loop.acquired_matrix).nominal


def with_nominal_matrix(source: DecodedSlice, nominal: Matrix | None) -> DecodedSlice:
    return replace(source, loop=replace(source.loop, nominal_matrix=nominal))


class StackMatrices:
    """The nominal matrices of a catalogue's stacks, each measured when it is first needed."""

    def __init__(self, every: Iterable[Series]) -> None:
        self._series = {series.plan.header.series_key: series for series in every}
        self._nominal: dict[tuple[str, str], Matrix | None] = {}

    def apply(self, series: Series, slice_: Slice, source: DecodedSlice) -> DecodedSlice:
        keys = series.stack.keys if series.stack else (series.plan.header.series_key,)
        if (keys[0], slice_.matrix_key) not in self._nominal:
            self._nominal[keys[0], slice_.matrix_key] = self._measure(keys, slice_.matrix_key)
        return with_nominal_matrix(source, self._nominal[keys[0], slice_.matrix_key])

    def _measure(self, keys: Iterable[str], matrix_key: str) -> Matrix | None:
        """The nominal matrix of a stack's first slice.

        In the order in which a scanner sends, so that the node meets the same slice first.
        """
        alike = [
            (series, slice_)
            for series in filter(None, map(self._series.get, keys))
            for slice_ in series.plan.slices
            if slice_.matrix_key == matrix_key and not slice_.problem
        ]
        alike.sort(key=lambda one: (one[0].plan.header.series_number or 0, one[1].frames[0].number))
        for series, slice_ in alike if len(alike) > 1 else ():
            with suppress(InputError):  # its own series reports that
                return nominal_matrix(decode_slice(slice_, series.open(slice_, {})).loop)
        return None
