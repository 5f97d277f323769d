"""Opening a node's database and spool."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import select

from cinesr.node.db.engine import Database
from cinesr.node.db.tables import Installation, InstanceRow
from cinesr.node.errors import OwnershipError, UnavailableError
from cinesr.node.settings import Settings
from cinesr.node.spool import Spool, private_folder, sync_folder


@dataclass(frozen=True)
class Node:
    """The settings, database and spool of one node. Safe to share between threads."""

    settings: Settings
    database: Database
    spool: Spool

    def close(self) -> None:
        self.database.close()


def open_node(settings: Settings, *, create: bool = False) -> Node:
    """Opens a node's database and spool.

    With `create`, make or upgrade what is missing; only the service does that.
    """
    database = Database(settings)
    if create:
        private_folder(settings.data_dir)
        try:
            database.migrate()
        except OSError as error:
            raise UnavailableError(f"Cannot make {database.file}: {error.strerror}.") from None
    database.check_schema()
    with database.read() as transaction:
        name = transaction.scalars(select(Installation.id)).one()
        in_use = create and transaction.scalar(
            select(InstanceRow.id).where(InstanceRow.file != "").limit(1)
        )
    # A folder for each database, so that a node pointed at an empty one takes no file for a stray.
    folder = settings.data_dir / "spool" / name
    if in_use and not folder.is_dir():
        raise UnavailableError(
            f"The database names images in {folder}, which is missing: mount its volume or correct "
            "--data-dir; if the images are lost, make that folder."
        )
    if create:
        check_no_stranded_images(settings, folder)
        for path in (folder.parent, folder):
            sync_folder(private_folder(path).parent)
    return Node(settings, database, Spool(folder, settings.min_free_mb))


def check_no_stranded_images(settings: Settings, own_spool: Path | None) -> None:
    """Raises if the spool holds another database's images, as nothing would send or purge them."""
    for folder in (settings.data_dir / "spool").glob("*/"):
        if folder != own_spool and any([*folder.glob("*.dcm"), *folder.glob("*.new")]):
            raise OwnershipError(
                f"{folder} holds images that belong to another database: set database_url as it "
                "was, or restore that database; to give them up, move that folder out of the spool."
            )
