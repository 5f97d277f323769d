"""`cinesr serve`: runs the node."""

from typing import Annotated

import typer
from typer import Option

from cinesr_cli.node_options import BrokerUrl, Config, DatabaseUrl, DataDir, Device, Model

app = typer.Typer()


@app.command()
def serve(
    context: typer.Context,
    pacs: Annotated[str | None, Option(metavar="AE@HOST:PORT", help="Where results go.")] = None,
    ae_title: Annotated[str | None, Option(help="Our AE title.", show_default="CINESR")] = None,
    host: Annotated[str | None, Option(help="Where to listen.", show_default="127.0.0.1")] = None,
    port: Annotated[int | None, Option(help="The DICOM port.", show_default="11112")] = None,
    http_port: Annotated[int | None, Option(help="The HTTP port.", show_default="8080")] = None,
    workers: Annotated[int | None, Option(help="Workers to run, or 0.", show_default="1")] = None,
    device: Device = None,
    model: Model = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    broker_url: BrokerUrl = None,
    config: Config = None,
) -> None:
    """Run the node: receive cines, sharpen them and send them on."""
    from cinesr.node.settings.loading import load_settings
    from cinesr.node.weights import check_weights

    settings = load_settings(**context.params)
    check_weights(settings)
    from cinesr_service import main

    main.serve(settings)
