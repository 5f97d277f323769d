"""`cinesr doctor`: what is wrong, and what to do about it."""

from typing import Annotated

import typer
from typer import Option

from cinesr_cli.node_options import BrokerUrl, Config, DatabaseUrl, DataDir, Device, Model

app = typer.Typer()
_COLOURS = {"ok": "green", "note": "yellow", "warn": "yellow", "FAIL": "red"}


@app.command()
def doctor(
    context: typer.Context,
    pacs: Annotated[str | None, Option(metavar="AE@HOST:PORT", help="A PACS to test.")] = None,
    ae_title: Annotated[str | None, Option(help="The AE title to call it from.")] = None,
    host: Annotated[str | None, Option(help="As for serve.")] = None,
    port: Annotated[int | None, Option(help="As for serve.")] = None,
    http_port: Annotated[int | None, Option(help="As for serve.")] = None,
    device: Device = None,
    model: Model = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    broker_url: BrokerUrl = None,
    config: Config = None,
) -> None:
    """Check settings, disk, database, broker, weights, device and every destination."""
    from cinesr.node.settings.loading import load_settings

    settings = load_settings(**context.params)
    from cinesr_service.doctor import run_checks

    faults = 0
    for finding in run_checks(settings):
        verdict = typer.style(f"{finding.verdict:<5}", fg=_COLOURS[finding.verdict])
        typer.echo(f"{verdict} {finding.topic:<9} {finding.fact}")
        if finding.advice:
            typer.echo(f"{'':<16}{finding.advice}")
        faults += finding.verdict == "FAIL"
    typer.echo(f"\nFaults found: {faults or 'none'}.")
    raise typer.Exit(1 if faults else 0)
