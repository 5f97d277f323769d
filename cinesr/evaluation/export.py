"""Writes a protocol's simulated scans and their SR as DICOM, for a site's own volumetry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from itertools import product
from pathlib import Path

from pydicom import Dataset
from torch import Tensor

from cinesr.dicom.cine.decoding import DecodedSlice
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.derived.instances import derive_slice, slice_digest
from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.headers.header import SOFTWARE, printable, short_hash
from cinesr.dicom.io.instance import Instance
from cinesr.errors import CinesrError
from cinesr.evaluation.methods import ZERO_FILLING, ModelSettings
from cinesr.evaluation.protocols import Protocol, as_frequency_by_phase
from cinesr.kspace.fourier import Shape
from cinesr.models.inference import Model
from cinesr.models.strength import applied_denoise
from cinesr.pipeline import round_to_stored

NOTICE = "SIMULATED from a full scan to test a protocol. Not for diagnosis; keep out of the PACS."
FIRST_SERIES_NUMBER = 9_000_000
"""A number clear of the node's own series, which add 100,000 for each generation."""


@dataclass(frozen=True)
class ExportedSeries:
    """One protocol's short scan, or its SR by one model."""

    protocol: str
    label: str
    """`short`, `SR`, or `SR2` for a second model."""
    ordinal: int
    """Its index among all that are exported, to keep their series numbers apart."""
    provenance: Provenance

    @property
    def is_sr(self) -> bool:
        return self.label != "short"


def plan_export(
    protocols: Sequence[Protocol], models: Mapping[str, Model], how: ModelSettings
) -> dict[tuple[Protocol, str], ExportedSeries]:
    """The series to export, by protocol and method."""
    methods = [(ZERO_FILLING, "short", Provenance(version("cinesr"), "none", 1))]
    for number, (name, model) in enumerate(models.items(), 1):
        weights = model.checkpoint
        denoise = applied_denoise(weights.card.architecture, how.denoise)
        provenance = Provenance(version("cinesr"), weights.sha256, how.scale, denoise=denoise)
        methods.append((name, f"SR{number if number > 1 else ''}", provenance))
    return {
        (protocol, method): ExportedSeries(protocol.name, label, ordinal, provenance)
        for ordinal, (protocol, (method, label, provenance)) in enumerate(
            product(protocols, methods)
        )
    }


@dataclass(frozen=True)
class SliceExporter:
    """Writes one slice of each exported series."""

    folder: Path
    """The study's export folder."""
    slice: Slice
    decoded: DecodedSlice
    sources: Mapping[str, Instance]
    phase_axis: int

    def write(self, series: ExportedSeries, frames: Tensor, acquired: Shape) -> None:
        """Writes a series as classic MR images, which every volumetry program reads."""
        marker = f"SIMULATED {series.protocol}" + f" {series.label}" * series.is_sr
        provenance = replace(series.provenance, marker=marker)
        folder = self.folder / f"{series.protocol.replace('%', 'percent')}-{series.label}"
        stored = round_to_stored(frames.clone(), self.decoded)
        drafts = list(derive_slice(self.slice, stored, self.sources, provenance, classic=True))
        digest = slice_digest(drafts)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for instance in (draft.with_final_uids("simulated", digest) for draft in drafts):
                image, source = instance.dataset(), self.sources[instance.source_instance_uid].tags
                self._relabel(image, series, acquired)
                number = FIRST_SERIES_NUMBER + 100_000 * series.ordinal
                image.SeriesNumber = number + source.integer("SeriesNumber") % 100_000
                name = short_hash(source.text("SeriesInstanceUID"))[:6]
                image.save_as(folder / f"{name}-{instance.instance_number:05}.dcm")
        except OSError as error:
            where = printable(str(folder))
            raise CinesrError(f"Cannot write to {where}: {error.strerror}.") from None

    def _relabel(self, image: Dataset, series: ExportedSeries, acquired: Shape) -> None:
        """Marks an image as simulated.

        A derived header would say that a real scan was sharpened.
        """
        rows, columns = acquired
        made = "k-space cut to {}x{}".format(*as_frequency_by_phase(acquired, self.phase_axis))
        made += ", then sharpened by a neural network" * series.is_sr
        if (denoise := series.provenance.denoise) is not None:
            made += f", denoise {denoise:g}"
        image.ImageComments = NOTICE
        image.DerivationDescription = f"{SOFTWARE} {series.provenance.version}: simulated, {made}"
        image.AcquisitionMatrix = (
            [0, rows, columns, 0] if self.phase_axis else [columns, 0, 0, rows]
        )
        for stale in ("NumberOfPhaseEncodingSteps", "PercentSampling", "IntervalsAcquired"):
            image.pop(stale, None)
