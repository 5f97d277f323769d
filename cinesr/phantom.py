"""A beating heart in short axis, drawn from ellipses and imaged as a scanner would image it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from cinesr.arrays import Signal

FIELD_OF_VIEW_MM = 300.0  # along the longer side
BEAT_MS = 900
SLICE_SPACING_MM = 10.0
# A typical short axis in patient coordinates: along a row, down a column.
ORIENTATION = (0.718100, 0.695940, 0.0, -0.292290, 0.301598, -0.907526)
# Balanced SSFP contrast: blood and fat are bright, muscle is dark.
LUNG, MUSCLE, LIVER, BLOOD, FAT = 25.0, 150.0, 240.0, 720.0, 840.0


@dataclass(frozen=True)
class Phantom:
    """One cine series. Equal phantoms give equal bytes and UIDs; any other is a new series.

    `acquired` is the k-space measured, as (rows, columns), and the whole `matrix` if None.
    Phantoms with the same `seed` share a study, so `series_number` makes siblings.
    """

    slices: int = 3
    phases: int = 20
    matrix: tuple[int, int] = (128, 128)
    acquired: tuple[int, int] | None = None
    noise: float = 8.0
    seed: int = 0
    series_number: int = 1

    @property
    def spacing_mm(self) -> float:
        return FIELD_OF_VIEW_MM / max(self.matrix)

    @property
    def series_uid(self) -> str:
        return generate_uid(entropy_srcs=[repr(self)])

    def frames(self, slice_index: int = 0) -> Signal:
        """The stored images of one slice, (phases, rows, columns)."""
        acquired = self.acquired or self.matrix
        drawn = (2 * acquired[0], 2 * acquired[1])
        # Cutting and padding k-space leave the first pixel in place, so it is drawn there.
        axes = [
            (np.arange(fine) * stored / fine - (stored - 1) / 2) * self.spacing_mm
            for fine, stored in zip(drawn, self.matrix, strict=True)
        ]
        down, across = np.ix_(*(np.arange(n) - n // 2 for n in acquired))
        random = np.random.default_rng([self.seed, slice_index])
        deviation = self.noise / np.sqrt(np.prod(acquired))
        frames = []
        for anatomy in self._anatomy(slice_index, *axes):
            real, imaginary = random.normal(0, deviation, (2, *acquired))
            kspace = np.zeros(self.matrix, np.complex64)
            measured = np.fft.fft2(anatomy, norm="forward")[down, across]
            kspace[down, across] = measured + real + 1j * imaginary
            frames.append(np.abs(np.fft.ifft2(kspace, norm="forward")))
        return np.stack(frames).round().astype(np.float32)

    def truth(self, slice_index: int, shape: tuple[int, int]) -> Signal:
        """The anatomy without blur or noise, (phases, *shape), over the same field of view."""
        axes = [
            ((np.arange(n) + 0.5) / n - 0.5) * stored * self.spacing_mm
            for n, stored in zip(shape, self.matrix, strict=True)
        ]
        return np.stack(list(self._anatomy(slice_index, *axes)))

    def datasets(self) -> list[Dataset]:
        """Classic MR images, slice by slice from the base, and in time order within a slice."""
        return [
            self._image(slice_index, phase, frame)
            for slice_index in range(self.slices)
            for phase, frame in enumerate(self.frames(slice_index))
        ]

    def write(self, folder: Path) -> list[Path]:
        """Saves `datasets()` in `folder`, and returns the files in the same order."""
        folder.mkdir(parents=True, exist_ok=True)
        files: list[Path] = []
        for image in self.datasets():
            files.append(folder / f"{self.seed}-{self.series_number}-{len(files):05}.dcm")
            image.save_as(files[-1], enforce_file_format=True)
        return files

    def _anatomy(
        self, slice_index: int, y_mm: NDArray[np.float64], x_mm: NDArray[np.float64]
    ) -> Iterator[Signal]:
        chest = _Canvas(y_mm, x_mm, np.zeros((len(y_mm), len(x_mm)), np.float32))
        _draw_chest(chest)
        towards_apex = slice_index / self.slices
        # Receive coils lie on the chest wall, so signal falls off with depth.
        coil = (0.95 - 0.0011 * x_mm[None, :] - 0.0004 * y_mm[:, None]).astype(np.float32)
        for phase in range(self.phases):
            frame = _Canvas(y_mm, x_mm, chest.pixels.copy())
            _draw_heart(frame, _contraction(phase / self.phases), towards_apex)
            yield frame.pixels * coil

    def _image(self, slice_index: int, phase: int, frame: Signal) -> Dataset:
        rows, columns = self.matrix
        acquired_rows, acquired_columns = self.acquired or self.matrix
        across, down = np.reshape(ORIENTATION, (2, 3))
        corner = -self.spacing_mm * ((columns - 1) * across + (rows - 1) * down) / 2
        position = corner - np.cross(across, down) * slice_index * SLICE_SPACING_MM
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        for keyword, value in _CONSTANT_HEADER.items():
            setattr(image, keyword, value)
        image.PatientID = f"PHANTOM-{self.seed}"
        image.AccessionNumber = f"ACC-{self.seed}"
        image.StudyInstanceUID = generate_uid(entropy_srcs=[f"phantom study {self.seed}"])
        image.FrameOfReferenceUID = generate_uid(entropy_srcs=[f"phantom table {self.seed}"])
        image.SeriesInstanceUID = self.series_uid
        image.SOPInstanceUID = generate_uid(entropy_srcs=[f"{self} {slice_index} {phase}"])
        image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
        image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        image.SeriesNumber = self.series_number
        image.InstanceNumber = slice_index * self.phases + phase + 1
        image.TriggerTime = round(phase * BEAT_MS / self.phases, 2)
        image.CardiacNumberOfImages = self.phases
        image.ImagePositionPatient = position.round(4).tolist()
        image.PixelSpacing = [round(self.spacing_mm, 6)] * 2
        image.AcquisitionMatrix = [acquired_columns, 0, 0, acquired_rows]
        image.Rows, image.Columns = self.matrix
        image.add_new("PixelData", "OW", frame.astype("<u2").tobytes())
        return image


@dataclass(frozen=True)
class _Canvas:
    y_mm: NDArray[np.float64]
    x_mm: NDArray[np.float64]
    pixels: Signal

    def ellipse(self, signal: float, x: float, y: float, half_x: float, half_y: float) -> None:
        """Paints over what is there, with an edge one pixel wide for partial volume."""
        pixel_mm = self.x_mm[1] - self.x_mm[0]
        rows = slice(*np.searchsorted(self.y_mm, [y - half_y - pixel_mm, y + half_y + pixel_mm]))
        columns = slice(*np.searchsorted(self.x_mm, [x - half_x - pixel_mm, x + half_x + pixel_mm]))
        radius = np.hypot((self.x_mm[columns] - x) / half_x, (self.y_mm[rows, None] - y) / half_y)
        cover = np.clip(0.5 + (1 - radius) * min(half_x, half_y) / pixel_mm, 0, 1)
        self.pixels[rows, columns] += cover * (signal - self.pixels[rows, columns])


def _contraction(time: float) -> float:
    """The contraction: 0 at end-diastole and 1 at end-systole, as `time` runs from 0 to 1."""
    ejection_then_filling = np.interp(time, [0, 0.36, 0.62, 0.82, 1], [0, 1, 0.3, 0.24, 0])
    return float(np.sin(ejection_then_filling * np.pi / 2) ** 2)


def _draw_chest(canvas: _Canvas) -> None:
    canvas.ellipse(FAT, 4, 4, 128, 140)
    canvas.ellipse(MUSCLE, 4, 4, 118, 131)
    canvas.ellipse(FAT * 0.7, 4, 4, 108, 121)
    canvas.ellipse(MUSCLE, 4, 4, 106, 119)
    canvas.ellipse(LUNG, 6, -2, 96, 104)
    for x, y, radius in [(52, -58, 2.6), (70, -30, 1.8), (28, -76, 2), (80, 4, 2.4), (0, -84, 1.5)]:
        canvas.ellipse(BLOOD * 0.6, x, y, radius, radius)  # pulmonary vessels
    for angle in np.linspace(0.4, 2 * np.pi + 0.4, 11, endpoint=False):  # ribs
        x, y = 4 + 110 * np.cos(angle), 4 + 123 * np.sin(angle)
        canvas.ellipse(LUNG, x, y, 6.5, 7.5)
        canvas.ellipse(LIVER * 1.5, x, y, 4.5, 5.5)
    canvas.ellipse(LIVER, -12, 76, 64, 38)
    canvas.ellipse(BLOOD * 0.7, -28, 80, 7, 3)
    canvas.ellipse(BLOOD * 0.7, -2, 94, 3, 3)
    canvas.ellipse(MUSCLE, 60, 62, 22, 22)
    canvas.ellipse(BLOOD * 0.65, 60, 62, 18, 18)  # stomach


def _draw_heart(canvas: _Canvas, contraction: float, towards_apex: float) -> None:
    size = float(np.sqrt(1 - 0.85 * towards_apex**2))
    cavity = 27 * size * (1 - 0.36 * contraction)
    # Muscle does not compress, so the wall thickens as the cavity shrinks.
    wall = float(np.sqrt(cavity**2 + (27 * size + 8) ** 2 - (27 * size) ** 2))
    x, y = 4 - 2 * contraction, 2 + 1.5 * contraction
    right_x = x - wall * 0.85
    right_width, right_height = size * (37 - 12 * contraction), size * (38 - 9 * contraction)
    canvas.ellipse(FAT * 0.9, right_x, y + 2, right_width + 7, right_height + 7)
    canvas.ellipse(FAT * 0.9, x, y, wall + 2.5, wall + 3.5)
    canvas.ellipse(MUSCLE, right_x, y + 2, right_width + 3.5, right_height + 3.5)
    canvas.ellipse(BLOOD * 0.92, right_x, y + 2, right_width, right_height)
    for angle in (2.3, 2.9, 3.6, 4.1):  # trabeculae
        along = right_x + 0.8 * right_width * np.cos(angle)
        canvas.ellipse(MUSCLE * 1.6, along, y + 2 + 0.8 * right_height * np.sin(angle), 1.8, 2.4)
    canvas.ellipse(MUSCLE, x, y, wall, wall)
    canvas.ellipse(BLOOD, x, y, cavity, cavity * 1.03)
    papillary = size * (4 + 0.8 * contraction)
    for angle, depth, radius in [(-0.7, 0.68, papillary), (1.1, 0.66, papillary)] + [
        (angle, 0.9, 1.5) for angle in (-1.6, 0.1, 0.5, 1.8)
    ]:
        turned = angle + 0.2 * contraction * (towards_apex - 0.3)  # base and apex twist apart
        offset = depth * cavity
        canvas.ellipse(
            MUSCLE, x + offset * np.cos(turned), y + offset * np.sin(turned), radius, radius * 1.15
        )


_CONSTANT_HEADER = {
    "SOPClassUID": MRImageStorage,
    "SpecificCharacterSet": "ISO_IR 100",
    "ImageType": ["ORIGINAL", "PRIMARY", "OTHER"],
    "Modality": "MR",
    "Manufacturer": "Numerical phantom",
    "PatientName": "Phantom^Cardiac",
    "PatientBirthDate": "",
    "PatientSex": "O",
    "PatientPosition": "HFS",
    "ReferringPhysicianName": "",
    "StudyID": "1",
    "StudyDate": "20000101",
    "StudyTime": "120000",
    "StudyDescription": "Cardiac phantom",
    "SeriesDescription": "SAx cine phantom",
    "ProtocolName": "SAx cine phantom",
    "BodyPartExamined": "HEART",
    "ScanningSequence": "GR",
    "SequenceVariant": "SS",
    "ScanOptions": "CG",
    "MRAcquisitionType": "2D",
    "RepetitionTime": 3.2,
    "EchoTime": 1.6,
    "EchoTrainLength": 1,
    "FlipAngle": 50,
    "MagneticFieldStrength": 1.5,
    "InPlanePhaseEncodingDirection": "COL",
    "NominalInterval": BEAT_MS,
    "HeartRate": round(60_000 / BEAT_MS),
    "SliceThickness": 8,
    "SpacingBetweenSlices": SLICE_SPACING_MM,
    "ImageOrientationPatient": list(ORIENTATION),
    "PositionReferenceIndicator": "",
    "SamplesPerPixel": 1,
    "PhotometricInterpretation": "MONOCHROME2",
    "BitsAllocated": 16,
    "BitsStored": 12,
    "HighBit": 11,
    "PixelRepresentation": 0,
    "WindowCenter": 450,
    "WindowWidth": 900,
}
