"""PostgreSQL and Redis."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
import redis

from tests.support.peers.process import Server, find_program, free_port


class Postgres(Server):
    """Makes a folder of its own, as it refuses to run as root and root's folders are closed."""

    stop_signal = signal.SIGINT  # "fast shutdown": does not wait for clients to leave

    def __init__(self, *options):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        initdb = Path(find_program("initdb", "postgresql", folders))
        self.program = initdb.with_name("postgres")
        super().__init__(tempfile.mkdtemp(prefix="cinesr-postgres-"))
        if os.geteuid() == 0:
            self.user = "nobody"
            shutil.chown(self.folder, self.user)
        self.port, self.options = free_port(), options
        self.url = self._url("postgres")
        settings = ["-D", "data", "-U", "cinesr", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(
            [initdb, *settings], cwd=self.folder, user=self.user, check=True, capture_output=True
        )

    def command(self):
        address = ["-h", "127.0.0.1", "-p", self.port, "-k", ""]
        return [self.program, "-D", "data", *address, *self.options]

    def is_ready(self):
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def new_database(self):
        """Returns the SQLAlchemy URL of an empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def close(self):
        self.stop(signal.SIGQUIT)  # its children leave the process group, so it must end them
        super().close()

    def __exit__(self, *failure):
        super().__exit__(*failure)
        shutil.rmtree(self.folder)

    def _url(self, name):
        return f"postgresql+psycopg://cinesr@127.0.0.1:{self.port}/{name}"

    def _connect(self):
        return psycopg.connect(self.url.replace("+psycopg", ""), autocommit=True)


class Redis(Server):
    """Saves nothing, so a restart loses every message."""

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.port, self.options = free_port(), options
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis.from_url(self.url)

    def command(self):
        program = find_program("redis-server", "redis-server")
        return [program, "--bind", "127.0.0.1", "--port", self.port, "--save", "", *self.options]

    def is_ready(self):
        try:
            return self.client.ping()
        except redis.ConnectionError as error:
            return isinstance(error, redis.AuthenticationError)

    def flush(self):
        self.client.flushall()
