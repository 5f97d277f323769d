"""Logs, as text or JSON, that quote neither a patient nor a secret."""

import json
import logging
import sys
import threading
import traceback
from datetime import datetime

from cinesr.dicom.io.instance import silence_pydicom
from cinesr.errors import CinesrError
from cinesr.node.settings import Settings

log = logging.getLogger("cinesr")


def describe(error: BaseException) -> str:
    """An error in words that are safe to log.

    Only our own messages are shown: a library's may quote a header or a row.
    """
    if isinstance(error, CinesrError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{type(error).__name__} ({error.strerror})"
    return type(error).__name__


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created).astimezone().isoformat(timespec="milliseconds")
        message, job_id, trace = record.getMessage(), getattr(record, "job_id", None), ""
        if record.exc_info and (error := record.exc_info[1]):
            trace = "".join(traceback.format_tb(error.__traceback__)) + describe(error)
        if self._as_json:
            entry = {"time": at, "level": record.levelname.lower(), "logger": record.name}
            extras = {"job_id": job_id, "message": message, "traceback": trace}
            return json.dumps(entry | {key: value for key, value in extras.items() if value})
        message = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in message)
        job = f"job {job_id} " if job_id else ""
        return f"{at} {record.levelname:7} {job}{message}\n{trace}".rstrip()


def start_logging(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=settings.log_format == "json"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    log.setLevel(settings.log_level.upper())
    logging.captureWarnings(capture=True)
    silence_pydicom()
    # They quote data sets and URLs. What goes wrong in them is logged in our own words.
    for name in ("pynetdicom", "celery", "kombu", "sqlalchemy", "psycopg"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    sys.excepthook = lambda _kind, error, _trace: log.critical("This is a bug.", exc_info=error)
    threading.excepthook = lambda event: log.error("This is a bug.", exc_info=event.exc_value)
