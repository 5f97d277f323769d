"""`cinesr inspect`: what the node would do with a folder."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cinesr_cli.node_options import Config

app = typer.Typer()


@app.command()
def inspect(
    folder: Annotated[Path, Argument(help="A folder of DICOM, searched in depth.")],
    all_views: Annotated[bool, Option("--all-views", help="Take cines of every view.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    config: Config = None,
) -> None:
    """Show each series in a folder, and what the node would do with it."""
    from cinesr.dicom.cine.selection import ALL_VIEWS
    from cinesr.dicom.headers.header import printable
    from cinesr.dicom.io.instance import silence_pydicom
    from cinesr.folders import read_folder
    from cinesr.node.settings.loading import load_settings
    from cinesr.offline.inspection import inspect_series
    from cinesr.offline.stack_matrix import StackMatrices

    silence_pydicom()
    settings = load_settings(config)
    rules = replace(settings.rules, views=ALL_VIEWS.views) if all_views else settings.rules
    found = read_folder(folder, rules)
    matrices = StackMatrices(found.series)
    findings = (
        inspect_series(series, matrices, settings.scale, settings.model_for)
        for series in found.series
    )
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
