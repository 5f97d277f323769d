"""The description and number by which a PACS shows a derived series."""

SERIES_NUMBER_OFFSET = 100_000  # Siemens XA numbers its series 1001, 2001 and so on


def series_prefix(marker: str, generation: int) -> str:
    """What stands before the source's description."""
    return f"{marker} v{generation + 1}" if generation else marker


def derived_series_number(source_number: int, generation: int) -> int:
    return (source_number + SERIES_NUMBER_OFFSET * (generation + 1)) % 2**31
