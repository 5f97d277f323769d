"""Files of images that were acknowledged before their commit.

A name holds what a start needs to enter the image: TOKEN.CHECKSUM.SENDER.new. It becomes TOKEN.dcm
once a row names it.
"""

import logging
import re
import zlib

from cinesr.dicom.errors import InputError
from cinesr.dicom.header import Header
from cinesr.dicom.reading import read_header
from cinesr.node.errors import UnavailableError
from cinesr.node.spool import Spool

log = logging.getLogger("cinesr.intake")
NAME = re.compile(r"[0-9a-f]{32}\.(?P<checksum>[0-9]+)\.(?P<sender>(?:[0-9a-f]{2})*)\.new")


def entered_name(name: str) -> str:
    return f"{name.partition('.')[0]}.dcm"


def recover(spool: Spool) -> list[tuple[Header, str, str]]:
    """The header, name and sender of each whole one, oldest first."""
    found = []
    for path in spool.folder.glob("*.new"):
        if not (parts := NAME.fullmatch(path.name)):
            continue
        try:
            if zlib.crc32(content := path.read_bytes()) != int(parts["checksum"]):
                log.warning("Removed %s, which a crash cut short as it arrived.", path.name)
                spool.remove([path.name])
                continue
            sender = bytes.fromhex(parts["sender"]).decode(errors="replace")
            found.append((read_header(content), path.name, sender))
        except (OSError, InputError) as error:  # without it, a series might go out a slice short
            cause = error.strerror if isinstance(error, OSError) else error
            raise UnavailableError(
                f"Cannot read {path}, an image that was acknowledged ({cause}): make it readable, "
                "or remove it and send its study again."
            ) from None
    return sorted(found, key=lambda one: spool.path(one[1]).stat().st_mtime_ns)
