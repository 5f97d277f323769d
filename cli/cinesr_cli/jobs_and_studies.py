"""What `cinesr jobs` and `cinesr studies` share: options, opening the node, and printing."""

import getpass
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

if TYPE_CHECKING:
    from cinesr.node import Node

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="A day of arrival, included.")]
Destination = Annotated[str | None, Option(metavar="NAME", help="Only this destination.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only show what it would lift.")]
HoldIds = Annotated[
    list[int] | None,
    Option("--hold", metavar="NUMBER", help="Lift only this hold; may be repeated."),
]
Limit = Annotated[int, Option(help="How many to show.")]
Offset = Annotated[int, Option(help="How many to pass over.")]


def open_node_from(context: typer.Context) -> "Node":
    from cinesr.node import open_node
    from cinesr.node.settings.loading import load_settings

    flags = {name: context.params[name] for name in ("config", "data_dir", "database_url")}
    return open_node(load_settings(**flags))


def actor_name() -> str:
    try:
        return f"{getpass.getuser()} on the command line"
    except (KeyError, OSError):  # a container's user may have no name
        return "the command line"


def local_time(at: datetime) -> str:
    return f"{at.astimezone():%Y-%m-%d %H:%M:%S}"


def print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=2).decode())


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Prints a table with one line a row, however long, so that grep finds a whole one."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        print(
            "  ".join(f"{cell!s:{width}}" for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def print_tables(*tables: Sequence[Sequence[object]]) -> None:
    for table in filter(None, tables):
        print_table(table)
        print()


def print_page(
    headings: Sequence[str], rows: Sequence[Sequence[object]], next_offset: int | None, noun: str
) -> None:
    if rows:
        print_table([headings, *rows])
    else:
        print(f"No {noun}.")
    if next_offset:
        print(f"More with --offset {next_offset}.")
