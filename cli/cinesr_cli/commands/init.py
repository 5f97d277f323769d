"""`cinesr init`: a settings file to start from."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def init(
    file: Annotated[Path, Argument(help="The file to write.")] = Path("cinesr.toml"),
    pacs: Annotated[str, Option(metavar="AE@HOST:PORT", help="Where results go.")] = "",
    ae_title: Annotated[str, Option(help="This node's AE title, if not CINESR.")] = "",
    host: Annotated[str, Option(help="0.0.0.0 to listen beyond this machine.")] = "",
    allowed_senders: Annotated[
        str, Option(metavar="AE@ADDRESS,...", help="Who may send; needed with --host.")
    ] = "",
    data_dir: Annotated[Path | None, Option(help="For the spool and the database.")] = None,
) -> None:
    """Write a commented settings file, and a password for the console if it needs one."""
    from cinesr.node.settings.template import write_settings_file

    password_file = write_settings_file(
        file,
        pacs=pacs,
        ae_title=ae_title,
        host=host,
        allowed_senders=[each.strip() for each in allowed_senders.split(",") if each.strip()],
        data_dir=data_dir and data_dir.expanduser().absolute(),
    )
    print(f"Wrote {file}.")
    if password_file:
        print(f"The console's password is in {password_file}.")
    config = f"--config {shlex.quote(str(file))}"
    print(f"Next: `cinesr doctor {config}`, then `cinesr serve {config}`.")
