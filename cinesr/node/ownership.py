"""One service for each data folder and each database: quiet periods and the outbox are its own."""

import fcntl
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import sleep

from sqlalchemy import Connection, exc, text

from cinesr.node.db.engine import Database
from cinesr.node.errors import OwnershipError, UnavailableError
from cinesr.node.settings import Settings
from cinesr.node.spool import open_private, private_folder

# Advisory locks belong to a database, and several nodes may each have a schema in one.
_KEY = "hashtext('cinesr serve'), hashtext(current_schema())"
# So that the server lets go within half a minute of the service's machine vanishing.
_KEEPALIVE = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; "
_KEEPALIVE += "SET tcp_keepalives_count = 3"


class Ownership:
    """The locks of a running service, held until its process ends."""

    def __init__(self, settings: Settings) -> None:
        """Takes the locks, or raises OwnershipError if another service has one."""
        private_folder(settings.data_dir)
        _lock_file(_folder_lock(settings), f"Another `cinesr serve` is using {settings.data_dir}.")
        self._database = Database(settings)
        self._session: Connection | None = None
        if file := self._database.file:
            _lock_file(_database_lock(file), _database_in_use(self._database))
        self.renew()

    def renew(self) -> None:
        """Takes PostgreSQL's lock again if it went with its session, as in a restart."""
        if self._session:
            with suppress(exc.DBAPIError):
                self._session.execute(text("SELECT 1"))
                return
            self._session.close()
            self._session = None
        if not self._database.file:
            with self._database.plain_errors():
                session = self._database.connect()
                session.exec_driver_sql(_KEEPALIVE)
                if not _retry_lock(lambda: _try_advisory_lock(session)):
                    session.close()
                    raise OwnershipError(_database_in_use(self._database))
            self._session = session


def is_serving(settings: Settings) -> bool:
    """Whether a service has this data folder, whatever ports it was given."""
    return _is_locked(_folder_lock(settings))


def check_database_not_in_use(settings: Settings, database: Database) -> None:
    """Raises OwnershipError if a service with another data folder has the database."""
    if is_serving(settings):
        return
    if database.file:
        in_use = _is_locked(_database_lock(database.file))
    else:
        with database.read() as transaction:
            in_use = not transaction.scalar(text(f"SELECT pg_try_advisory_xact_lock({_KEY})"))
    if in_use:
        raise OwnershipError(_database_in_use(database))


def _database_in_use(database: Database) -> str:
    return (
        f"Another `cinesr serve` is using the database at {database.location}: run one service "
        "for each database, and add machines with `cinesr worker`."
    )


def _folder_lock(settings: Settings) -> Path:
    return settings.data_dir / "serve.lock"


def _database_lock(database_file: Path) -> Path:
    return database_file.resolve().with_name(f".{database_file.name}.lock")


def _try_advisory_lock(session: Connection) -> bool:
    return bool(session.scalar(text(f"SELECT pg_try_advisory_lock({_KEY})")))


def _lock_file(path: Path, message: str) -> None:
    def try_lock() -> bool:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        return False

    try:
        descriptor = open_private(path, os.O_CREAT | os.O_RDWR)
        if not _retry_lock(try_lock):
            raise OwnershipError(message)
    except OSError as error:
        raise UnavailableError(f"Cannot write in {path.parent}: {error.strerror}.") from None


def _is_locked(path: Path) -> bool:
    try:
        with path.open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _retry_lock(try_lock: Callable[[], bool]) -> bool:
    """Tries a lock for a while.

    `cinesr doctor` takes a lock for a moment, and a killed service's session ends late.
    """
    for _ in range(10):
        if try_lock():
            return True
        sleep(0.1)
    return False
