"""The largest input accepted. Each is checked from headers, before any pixel is decoded."""

from cinesr.dicom.errors import InputError, LimitError

MAX_MATRIX = 1024
MAX_OUTPUT_MATRIX = 4096
MAX_SCALE = 8
MAX_FRAMES_PER_INSTANCE = 10_000
MAX_IMAGES_PER_SERIES = 20_000
MAX_MIB_PER_INSTANCE = 1024
MAX_MIB_PER_HEADER = 64
MAX_MEGAPIXELS_PER_SLICE = 40
MAX_OUTPUT_MEGAPIXELS_PER_SLICE = 160


def check_limit(what: str, amount: float, limit: int) -> None:
    if amount > limit:
        raise LimitError(f"{what} is {amount:,.0f}, over the limit of {limit:,}")


def check_scale(scale: float) -> None:
    if not 1 <= scale <= MAX_SCALE:
        raise InputError(f"The scale must be from 1 to {MAX_SCALE}, not {scale}.")
