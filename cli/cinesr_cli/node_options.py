"""The flags that the node's commands share. Left out, each falls back to its setting."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")]
DataDir = Annotated[  # not a Path, which would turn "" into the working directory
    str | None,
    Option(metavar="FOLDER", help="The node's folder.", show_default="~/.local/share/cinesr"),
]
DatabaseUrl = Annotated[
    str | None, Option(help="postgresql://USER@HOST/NAME", show_default="SQLite in the data folder")
]
BrokerUrl = Annotated[
    str | None, Option(help="redis://HOST:PORT/0", show_default="embedded in the data folder")
]
Device = Annotated[str | None, Option(help="auto, cpu or cuda:N.", show_default="auto")]
Model = Annotated[
    str | None, Option(metavar="NAME_OR_FILE", help="The weights.", show_default="default")
]
