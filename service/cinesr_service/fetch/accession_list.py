"""Reads accession numbers from a text file, or from a spreadsheet's column saved as CSV."""

import csv
import re
from pathlib import Path

from cinesr_service.fetch.query import FetchError

_HEADING = re.compile(r"acc(ession)?[\W_]*(n(umber|um|o|r)|id)?s?\W*", re.IGNORECASE)
_ROUNDED = re.compile(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+")


def read_accession_list(path: Path) -> list[str]:
    """The accession numbers in a file.

    They stand one a line, or in a column headed "Accession number" or the like.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise FetchError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise FetchError(f"{path} must be text or CSV, saved as UTF-8.") from None
    try:
        cells = _headed_column(text) or _only_column(path, text)
    except csv.Error as error:
        raise FetchError(f"{path} is not valid CSV: {error}.") from None
    for line, cell in cells:
        if _ROUNDED.fullmatch(cell):
            raise FetchError(
                f"Line {line} of {path} holds {cell}, which a spreadsheet took for a number: "
                "format the column as text, and enter it again."
            )
    if not (numbers := list(dict.fromkeys(cell for _, cell in cells if cell))):
        raise FetchError(f"There is no accession number in {path}.")
    return numbers


def _rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    lines = text.splitlines(keepends=True)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    return [(reader.line_num, [cell.strip() for cell in row]) for row in reader]


def _headed_column(text: str) -> list[tuple[int, str]]:
    """The cells of the column that has an accession heading.

    With the heading's own cell, blanked, so that a table without rows is told from no table.
    """
    for number, line in enumerate(text.splitlines()):
        delimiter = max("\t;,|", key=line.count)
        headings = [cell.strip().strip('"') for cell in line.split(delimiter)]
        if any(map(_HEADING.fullmatch, headings)):
            (_, heading), *rows = _rows("\n".join(text.splitlines()[number:]), delimiter)
            column = next((n for n, cell in enumerate(heading) if _HEADING.fullmatch(cell)), 0)
            cells = [(number + n, row[column]) for n, row in rows if len(row) > column]
            return [(n, "" if _HEADING.fullmatch(cell) else cell) for n, cell in [(0, ""), *cells]]
    return []


def _only_column(path: Path, text: str) -> list[tuple[int, str]]:
    rows = _rows(text, max("\t;,", key=text.count))
    for line, row in rows:
        if any(row[1:]):
            raise FetchError(
                f"Line {line} of {path} has several columns: give one accession number a line, "
                'or head their column "Accession number".'
            )
    return [(line, row[0]) for line, row in rows if row]
