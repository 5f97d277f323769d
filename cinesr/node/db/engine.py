"""Connections, transactions and the schema's version, on SQLite and PostgreSQL alike."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, inspect, make_url, text
from sqlalchemy.orm import Session

from cinesr.node.db.tables import REVISION
from cinesr.node.errors import (
    NewerSchemaError,
    NoSchemaError,
    SchemaError,
    SettingsError,
    UnavailableError,
)
from cinesr.node.settings import Settings

_CLOCK = {
    "sqlite": text("SELECT (julianday('now') - 2440587.5) * 86400.0"),
    "postgresql": text("SELECT date_part('epoch', clock_timestamp())"),
}
_ADD = text(
    "INSERT INTO counters (name, label, value) VALUES (:name, :label, :value) "
    "ON CONFLICT (name, label) DO UPDATE SET value = counters.value + excluded.value"
)
_REVISION = text("SELECT version_num FROM alembic_version")


class Transaction(Session):
    """A session with the database's clock, counters, and actions to run after its commit."""

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine, expire_on_commit=False)
        self.counts: defaultdict[tuple[str, str], float] = defaultdict(float)
        self.after_commit: list[Callable[[], object]] = []

    @cached_property
    def now(self) -> float:
        """The database's clock, which every machine shares."""
        connection = self.connection()
        return float(connection.execute(_CLOCK[connection.dialect.name]).scalar_one())

    def count(self, name: str, label: str, amount: float = 1) -> None:
        self.counts[name, label] += amount

    def finish(self) -> None:
        self.flush()
        if self.counts:  # last and in one order, so that counting cannot deadlock
            totals = sorted(self.counts.items())
            rows = [{"name": name, "label": label, "value": n} for (name, label), n in totals]
            self.connection().execute(_ADD, rows)
        self.commit()

    def deadline_passed(self, start_at: Any, end_at: Any) -> Any:
        """Whether a wait is over, also where the clock has stepped back to before it began."""
        return (end_at <= self.now) | (start_at > self.now + 1)

    def check_revision(self) -> None:
        _check_revision(self.scalar(_REVISION))


class Database:
    """The node's database, which gives reading and writing transactions."""

    def __init__(self, settings: Settings) -> None:
        url = _url(settings)
        self.location = url.set(query={}).render_as_string(hide_password=True)
        self.file = Path(url.database or "") if url.get_backend_name() == "sqlite" else None
        self._reader = _sqlite(url) if self.file else _postgresql(url)
        self._writer = self._reader.execution_options(writing=True)
        # SQLite's own wait for a lock polls, so threads take their turns here instead.
        self.write_lock: AbstractContextManager[Any] = (
            threading.RLock() if self.file else nullcontext()
        )

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self.plain_errors(), Transaction(self._reader) as transaction:
            yield transaction

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        with self.write_lock, self.plain_errors(), Transaction(self._writer) as transaction:
            yield transaction
            transaction.finish()
        for action in transaction.after_commit:
            action()

    def connect(self) -> Connection:
        """A session outside any transaction, for a lock that lasts as long as it does."""
        return self._reader.connect().execution_options(isolation_level="AUTOCOMMIT")

    def check_schema(self) -> None:
        _check_revision(self._revision())

    def migrate(self) -> None:
        if self.file:
            self.file.touch(mode=0o600)
        revision = self._revision()
        if revision is not None and revision >= REVISION:
            _check_revision(revision)
            return
        from alembic import command, config

        with self.write() as transaction:
            alembic = config.Config(attributes={"connection": transaction.connection()})
            alembic.set_main_option("script_location", "cinesr_migrations:")
            command.upgrade(alembic, "head")

    def close(self) -> None:
        self._reader.dispose()

    def _revision(self) -> str | None:
        if self.file and not self.file.exists():
            return None
        with self.read() as transaction:
            made = inspect(transaction.connection()).has_table("alembic_version")
            return transaction.scalar(_REVISION) if made else None

    @contextmanager
    def plain_errors(self) -> Iterator[None]:
        try:
            yield
        except (exc.DBAPIError, exc.TimeoutError) as error:
            if isinstance(error, exc.IntegrityError | exc.DataError):
                raise  # a bug, and its message may quote a row
            cause = str(getattr(error, "orig", "every connection is in use")).partition("\n")[0]
            message = f"Cannot use the database at {self.location}: {cause.rstrip('.')}."
            raise UnavailableError(message) from None


def _check_revision(revision: str | None) -> None:
    if revision is None:
        raise NoSchemaError(
            "There is no cinesr database here yet: start `cinesr serve` first, "
            "or give its --data-dir, --database-url or --config."
        )
    if revision > REVISION:
        raise NewerSchemaError(
            f"The database is from a newer release of cinesr (schema {revision}, while this "
            f"program knows {REVISION}); upgrade this program."
        )
    if revision < REVISION:
        raise SchemaError("The database is from an older release; `cinesr serve` upgrades it.")


def _url(settings: Settings) -> URL:
    if not settings.database_url:
        return URL.create("sqlite", database=str(settings.data_dir / "cinesr.db"))
    try:
        url = make_url(settings.database_url.get_secret_value())
    except (exc.ArgumentError, ValueError):
        url = URL.create("malformed")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    if url.get_backend_name() not in ("postgres", "postgresql") or "@" in (url.host or ""):
        raise SettingsError(
            "The setting database_url is malformed: write it as postgresql://USER@HOST/NAME "
            "or sqlite:///FILE, and put a password with special characters in database_password."
        )
    password = settings.database_password.get_secret_value() if settings.database_password else None
    return url.set("postgresql+psycopg", password=password)


def _sqlite(url: URL) -> Engine:
    engine = create_engine(
        url,
        hide_parameters=True,
        max_overflow=-1,
        connect_args={"timeout": 20, "isolation_level": None},
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        # Not WAL: before SQLite 3.51.3 several writing processes can corrupt it, and purged
        # identifiers would linger in its log.
        for pragma in ("journal_mode=TRUNCATE", "synchronous=FULL", "secure_delete=ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("PRAGMA temp_store=MEMORY")  # identifiers stay out of /tmp

    @event.listens_for(engine, "begin")
    def begin(connection: Any) -> None:
        # Readers take no transaction: on a rollback journal it would keep every writer waiting.
        if connection.get_execution_options().get("writing"):
            connection.exec_driver_sql("BEGIN IMMEDIATE")

    return engine


def _postgresql(url: URL) -> Engine:
    limits = {
        "connect_timeout": "5",
        "keepalives_idle": "10",
        "tcp_user_timeout": "30000",
        # A frozen process must not keep a job locked.
        "options": "-c idle_in_transaction_session_timeout=10s -c lock_timeout=20s",
    }
    return create_engine(
        url.set(query=limits | dict(url.query)),
        hide_parameters=True,
        pool_pre_ping=True,
        max_overflow=20,
    )
