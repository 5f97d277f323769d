"""The `denoise` setting: how much of a scan's noise is taken out. Needs no torch."""

from cinesr.dicom.errors import InputError

DEFAULT_DENOISE = 0.9
DENOISING_ARCHITECTURE = "denoising-octave"


def applied_denoise(architecture: str, denoise: float) -> float | None:
    """The strength that a network will apply. None where it has no denoiser to set."""
    if not 0 <= denoise <= 1:
        raise InputError(f"The strength of denoising must be from 0 to 1, not {denoise}.")
    return float(denoise) + 0.0 if architecture == DENOISING_ARCHITECTURE else None  # never -0.0
