"""What a folder holds and what the node would do with it. Needs no torch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.scanners import ScanParameters
from cinesr.kspace.band import measure_band
from cinesr.offline.catalogue import Series
from cinesr.offline.stack_matrix import Matrix, StackMatrices


@dataclass(frozen=True)
class SeriesSummary:
    """What `cinesr inspect` shows of one series.

    Matrices are (rows, columns), and lists hold each value that occurs among the slices.
    """

    series: str
    series_instance_uid: str
    action: Literal["enhance", "skip", "hold", "refuse"]
    reason: str | None
    view: str | None
    slices: int
    phases: list[int]
    stored_matrix: list[Matrix]
    acquired_matrix: list[Matrix]
    output_matrix: list[Matrix]
    stack_problem: str | None
    scan: ScanParameters | None
    """What rules by scanner see of it. None unless it holds images that could be a cine's."""
    model: str | None
    """The weights that it would get, unless its sender has others."""

    def __str__(self) -> str:
        found = [self.view] if self.view else []
        if self.slices:
            phases = "-".join(map(str, sorted({min(self.phases), max(self.phases)})))
            found.append(f"{_counted(self.slices, 'slice')} x {_counted(phases, 'phase')}")
        for name in ("stored", "acquired", "output"):
            if matrices := getattr(self, f"{name}_matrix"):
                found.append(f"{name} {' or '.join(f'{r} x {c}' for r, c in matrices)}")
        action = f"would {self.action}" + (f": {self.reason}" if self.reason else "")
        model = f"with the model {self.model}" if self.model not in (None, "default") else ""
        named = self.scan and (self.scan.scanner.station or self.scan.scanner.model_name)
        scan = str(self.scan) if named else ""
        return "\n  ".join(filter(None, [self.series, ", ".join(found), scan, action, model]))


def inspect_series(
    series: Series,
    matrices: StackMatrices,
    scale: float = 2.0,
    model_for: Callable[[ScanParameters], str] = lambda _: "default",
) -> SeriesSummary:
    """Sums up a series. It decodes the slices to be enhanced, as their spectra check the header."""
    plan = series.plan
    slices = plan.slices or plan.found
    acquired = [slice_.acquired_matrix for slice_ in slices if slice_.acquired_matrix]
    output: list[Matrix] = []
    refusal = plan.refusal
    try:
        if measured := list(_measured(series, matrices, scale)):
            acquired, output = map(list, zip(*measured, strict=True))
    except InputError as error:
        refusal = str(error)
    reason = refusal or plan.skip_reason or series.hold_reason or series.stack_problem
    return SeriesSummary(
        series=series.label,
        series_instance_uid=plan.header.series_instance_uid,
        action="refuse"
        if refusal
        else "skip"
        if plan.skip_reason
        else "hold"
        if reason
        else "enhance",
        reason=reason,
        view=plan.view,
        slices=len(slices),
        phases=sorted({len(slice_.frames) for slice_ in slices}),
        stored_matrix=sorted({slice_.grid.shape for slice_ in slices}),
        acquired_matrix=sorted(set(acquired)),
        output_matrix=sorted(set(output)),
        stack_problem=series.stack_problem,
        scan=plan.header.scan if plan.header.frames else None,
        model=model_for(plan.header.scan) if plan.slices and not refusal else None,
    )


def _measured(
    series: Series, matrices: StackMatrices, scale: float
) -> Iterable[tuple[Matrix, Matrix]]:
    for slice_, instances in series.opened_slices():
        if not slice_.problem:
            loop = matrices.apply(series, slice_, decode_slice(slice_, instances)).loop
            band = measure_band(loop.pixels, loop.acquired_matrix)
            yield band.acquired, loop.output_grid(band.nominal, scale).shape


def _counted(amount: int | str, noun: str) -> str:
    return f"{amount} {noun}{'' if str(amount) == '1' else 's'}"
