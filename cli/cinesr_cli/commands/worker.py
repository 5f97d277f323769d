"""`cinesr worker`: runs one more worker."""

import typer

from cinesr_cli.node_options import BrokerUrl, Config, DatabaseUrl, DataDir, Device, Model

app = typer.Typer()


@app.command()
def worker(
    context: typer.Context,
    device: Device = None,
    model: Model = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    broker_url: BrokerUrl = None,
    config: Config = None,
) -> None:
    """Run one more worker for a node, on this machine or another."""
    from cinesr.node.logs import start_logging
    from cinesr.node.settings.loading import load_settings
    from cinesr.node.tasks.broker import check_broker

    settings = load_settings(**context.params)
    start_logging(settings)
    check_broker(settings)
    from cinesr_workers.worker import Worker

    Worker(settings).run()
