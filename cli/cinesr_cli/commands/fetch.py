"""`cinesr fetch`: earlier studies from the PACS, into a folder or the running node."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cinesr_cli.node_options import Config, DatabaseUrl, DataDir

app = typer.Typer()
_DAY = ["%Y-%m-%d", "%Y%m%d"]
_SETTINGS = ("config", "data_dir", "database_url", "ae_title", "host", "port")


@app.command()
def fetch(
    context: typer.Context,
    accession: Annotated[
        list[str] | None, Option(metavar="NUMBER", help="An accession number; may be repeated.")
    ] = None,
    accession_list: Annotated[
        Path | None, Option(metavar="FILE", help="Accession numbers, one a line, or a CSV table.")
    ] = None,
    patient_id: Annotated[str | None, Option(metavar="ID", help="A patient's MR studies.")] = None,
    since: Annotated[
        datetime | None, Option(formats=_DAY, metavar="YYYY-MM-DD", help="The first study date.")
    ] = None,
    until: Annotated[
        datetime | None, Option(formats=_DAY, metavar="YYYY-MM-DD", help="The last study date.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to.", show_default="the running node")
    ] = None,
    pacs: Annotated[
        str | None,
        Option(metavar="AE@HOST:PORT", help="Whom to ask.", show_default="the settings'"),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List, and retrieve nothing.")] = False,
    all_views: Annotated[bool, Option("--all-views", help="With --out, every view.")] = False,
    ae_title: Annotated[str | None, Option(help="Our AE title.", show_default="CINESR")] = None,
    host: Annotated[str | None, Option(help="With --out, where to listen for C-MOVE.")] = None,
    port: Annotated[int | None, Option(help="With --out, the port for C-MOVE.")] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    config: Config = None,
) -> None:
    """Get the cines of earlier studies from the PACS, into a folder or the running node."""
    from cinesr.dicom.cine.selection import ALL_VIEWS
    from cinesr.dicom.io.instance import silence_pydicom
    from cinesr.node.settings.loading import load_settings
    from cinesr_cli.progress import progress_bars
    from cinesr_service.fetch import run
    from cinesr_service.fetch.accession_list import read_accession_list
    from cinesr_service.fetch.query import Query

    silence_pydicom()
    settings = load_settings(**{name: context.params[name] for name in _SETTINGS})
    peer = run.choose_pacs(settings, pacs)
    numbers = [number.strip() for number in accession or ()]
    numbers += read_accession_list(accession_list) if accession_list else []
    conditions = patient_id and patient_id.strip(), since and since.date(), until and until.date()
    queries = [Query(number, *conditions) for number in dict.fromkeys(numbers)]
    queries = queries or [Query(None, *conditions)]
    rules = replace(settings.rules, views=ALL_VIEWS.views) if all_views and out else None

    outcomes, place = [], ""
    with progress_bars() as bars:
        studies, images = (bars.add_task(name, total=None) for name in ("Studies", "Images"))

        def show(progress: run.FetchProgress) -> None:
            nonlocal place
            place = f"[{progress.studies_done + 1}/{progress.studies}] "
            bars.update(studies, completed=progress.studies_done, total=progress.studies)
            bars.update(images, completed=progress.images_done, total=progress.images)

        for outcome in run.fetch(
            settings, peer, queries, out=out, rules=rules, dry_run=dry_run, on_progress=show
        ):
            outcomes.append(outcome)
            print(f"{place}{outcome.sentence}", flush=True)
    if len(outcomes) > 1 or outcomes[0].result != run.FetchResult.NOT_FOUND:
        print(run.summary(outcomes))
    raise typer.Exit(0 if run.succeeded(outcomes) else 1)
