"""Registers the images that release 0.1.0 acknowledged before their commit.

It named such a file TOKEN.CHECKSUM.SENDER.new, and renamed it TOKEN.dcm after its row's commit.
"""

import logging
import re
import zlib

from sqlalchemy import select

from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.read_header import read_header
from cinesr.node import Node
from cinesr.node.db.tables import InstanceRow
from cinesr.node.errors import UnavailableError
from cinesr.node.ingest.intake import Intake

log = logging.getLogger("cinesr.intake")
_NAME = re.compile(r"([0-9a-f]{32})\.([0-9]+)\.((?:[0-9a-f]{2})*)\.new")


def register_legacy_files(node: Node, intake: Intake) -> None:
    """Registers each image that release 0.1.0 left uncommitted in its job.

    Call it before anything is planned. It may be cut short and called again.
    """
    spool = node.spool
    named = {
        path: name for path in spool.folder.glob("*.new") if (name := _NAME.fullmatch(path.name))
    }
    files = [f"{name[1]}.dcm" for name in named.values()]
    with node.database.read() as transaction:
        query = select(InstanceRow.file).where(InstanceRow.file.in_(files))
        committed = set(transaction.scalars(query)) if files else set()
    for path in named:
        if (file := f"{named[path][1]}.dcm") in committed:
            spool.rename(path.name, file)
    for path in sorted(filter(lambda p: p.exists(), named), key=lambda p: p.stat().st_mtime_ns):
        _, checksum, sender = named[path].groups()
        try:
            if zlib.crc32(content := path.read_bytes()) == int(checksum):
                calling_ae = bytes.fromhex(sender).decode(errors="replace")
                intake.admit(read_header(content), content, calling_ae)
            else:
                log.warning("Removed %s, which a crash cut short as it arrived.", path.name)
        except (OSError, InputError) as error:  # without it, a series might go out a slice short
            cause = error.strerror if isinstance(error, OSError) else error
            raise UnavailableError(
                f"Cannot read {path}, an image that was acknowledged ({cause}): make it readable, "
                "or remove it and send its study again."
            ) from None
        spool.remove([path.name])
