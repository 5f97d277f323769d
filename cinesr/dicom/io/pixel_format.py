"""How an image's pixel values are stored (PS3.5 8.1.1)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cinesr.dicom.io.dataset import Tags


@dataclass(frozen=True)
class PixelFormat:
    """Bits Allocated, Bits Stored and Pixel Representation."""

    bits_allocated: int
    bits_stored: int
    signed: bool

    @classmethod
    def of(cls, tags: Tags) -> "PixelFormat":
        allocated = tags.integer("BitsAllocated")
        stored = min(tags.integer("BitsStored") or allocated, allocated)
        return cls(allocated, stored, bool(tags.integer("PixelRepresentation")))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"<{'i' if self.signed else 'u'}{self.bits_allocated // 8}")

    @property
    def range(self) -> tuple[int, int]:
        lowest = -(1 << self.bits_stored - 1) if self.signed else 0
        return lowest, lowest + (1 << self.bits_stored) - 1
