"""The Celery application. A message carries nothing: it only tells a worker to look for work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote, urlsplit

from celery import Celery

from cinesr.node.errors import SettingsError, UnavailableError
from cinesr.node.settings import Settings
from cinesr.node.spool import private_folder

WAKE_UP = "cinesr.wake_up"


def make_celery(settings: Settings) -> Celery:
    app = Celery("cinesr", set_as_current=False, fixups=[])
    app.conf.update(
        _redis(settings) if settings.broker_url else _embedded(settings),
        task_default_queue="cinesr",
        task_serializer="json",
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,  # whatever is still due is published again
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
    )
    return app


def wake_workers(app: Celery, number: int) -> None:
    with _connection(app) as connection:
        for _ in range(number):
            app.send_task(WAKE_UP, connection=connection, ignore_result=True)


def check_broker(settings: Settings) -> None:
    """Raises UnavailableError unless the broker answers."""
    with make_celery(settings) as app, _connection(app):
        pass


@contextmanager
def _connection(app: Celery) -> Iterator[Any]:
    with app.connection_for_write() as connection:
        try:
            connection.ensure_connection(max_retries=0)
            yield connection
        except Exception as error:  # kombu and its transports share no base class
            cause = str(error).rstrip(".")
            raise UnavailableError(f"Cannot use the broker: {cause}.") from None


def _redis(settings: Settings) -> dict[str, Any]:
    try:
        url = urlsplit(settings.broker_url.get_secret_value() if settings.broker_url else "")
        valid = url.scheme in ("redis", "rediss") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise SettingsError(
            "The setting broker_url is malformed: write it as redis://HOST:PORT/0, "
            "and put a password with special characters in broker_password."
        )
    if settings.broker_password:
        password = quote(settings.broker_password.get_secret_value(), safe="")
        url = url._replace(netloc=f"{url.username or ''}:{password}@{url.netloc.split('@')[-1]}")
    if url.scheme == "rediss" and "ssl_cert_reqs" not in url.query:  # kombu would trust anyone
        url = url._replace(query=f"{url.query}&ssl_cert_reqs=required".lstrip("&"))
    limits = {"socket_timeout": 10, "socket_connect_timeout": 3, "socket_keepalive": True}
    return {"broker_url": url.geturl(), "broker_transport_options": limits}


def _embedded(settings: Settings) -> dict[str, Any]:
    folder = str(private_folder(private_folder(settings.data_dir) / "broker"))
    return {
        "broker_url": "filesystem://",
        "broker_transport": "cinesr.node.tasks.kombu_filesystem:Transport",
        "broker_transport_options": {
            "data_folder_in": folder,
            "data_folder_out": folder,
            "control_folder": folder,
            "polling_interval": 0.05,
        },
    }
