"""`cinesr inspect`: what the node would do with a folder."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def inspect(
    folder: Annotated[Path, Argument(help="A folder of DICOM, searched in depth.")],
    all_views: Annotated[bool, Option("--all-views", help="Take cines of every view.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show each series in a folder, and what the node would do with it."""
    from cinesr.dicom.header import printable
    from cinesr.dicom.instance import silence_pydicom
    from cinesr.dicom.selection import ALL_VIEWS, DEFAULT_RULES
    from cinesr.folders import read_folder
    from cinesr.inspection import inspect_series

    silence_pydicom()
    found = read_folder(folder, ALL_VIEWS if all_views else DEFAULT_RULES)
    findings = map(inspect_series, found.series)
    refused = {printable(str(file)): reason for file, reason in found.refused}
    if as_json:
        series = [asdict(finding) for finding in findings]
        print(json.dumps({"series": series, "refused": refused, "not_dicom": found.not_dicom}))
        return
    for finding in findings:
        print(finding, flush=True)
    for file, reason in refused.items():
        print(f"{file}\n  would refuse: {reason}")
    if found.not_dicom:
        print(f"Files that are not DICOM: {found.not_dicom}")
