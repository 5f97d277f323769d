"""The largest input accepted. Each is checked from headers, before any pixel is decoded."""

from cinesr.dicom.errors import InputError, LimitError

MATRIX = 1024
OUTPUT_MATRIX = 4096
SCALE = 8
FRAMES_AN_INSTANCE = 10_000
IMAGES_A_SERIES = 20_000
MEBIBYTES_AN_INSTANCE = 1024
MEBIBYTES_A_HEADER = 64
MEGAPIXELS_A_SLICE = 40
OUTPUT_MEGAPIXELS_A_SLICE = 160


def check_limit(what: str, amount: float, limit: int) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,.0f}, over the limit of {limit:,}")


def check_scale(scale: float) -> None:
    if not 1 <= scale <= SCALE:
        raise InputError(f"The scale must be from 1 to {SCALE}, not {scale}.")
