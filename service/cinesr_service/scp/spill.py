"""Moves a large instance from memory to the spool while it arrives.

pynetdicom's STORE_RECV_CHUNKED_DATASET would slow every small image, break the association off when
the disk is full, and leave a file behind at each abort.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any

from pynetdicom.association import Association
from pynetdicom.dimse_messages import C_STORE_RQ

from cinesr.dicom.io.writer import preamble_and_meta
from cinesr.node.spool import PARTIAL_SUFFIX, Spool

IN_MEMORY_BYTES = 1 << 20


@dataclass
class _Part:
    size: int = 0
    name: str | None = None
    error: Exception | None = None


class Spill:
    """Spills one association's large instances to disk. Each is known by pynetdicom's buffer."""

    def __init__(self, association: Association, spool: Spool) -> None:
        self._association, self._spool = association, spool
        self._parts: dict[BytesIO, _Part] = {}

    def drain(self) -> int:
        """Spills a large data set to disk. Call it between PDUs.

        Returns how many bytes of the present data set have come.
        """
        message = self._association.dimse.message
        if not message or not (buffer := message.data_set):
            return 0
        if buffer.tell() > IN_MEMORY_BYTES and isinstance(message, C_STORE_RQ):
            part = self._parts.setdefault(buffer, _Part())
            self._write(part, buffer, message.command_set, message.context_id)
        return buffer.tell() + self._parts.get(buffer, _Part()).size

    @contextmanager
    def content(self, request: Any, context_id: int) -> Iterator[bytes | Path]:
        """The instance as a file's bytes or, if it is large, as a synced file in the spool."""
        if (part := self._parts.pop(request.DataSet, None)) is None:
            yield self._start(request, context_id) + request.DataSet.getbuffer()
            return
        try:
            self._write(part, request.DataSet, request, context_id)
            if part.error:
                raise part.error
            yield self._spool.path(part.name or "")
        finally:
            self._spool.remove([part.name])

    def discard(self) -> None:
        parts, self._parts = self._parts, {}
        self._spool.remove([part.name for part in list(parts.values())])

    def _write(self, part: _Part, buffer: BytesIO, command: Any, context_id: int | None) -> None:
        data = buffer.getvalue()
        buffer.truncate(buffer.seek(0))
        part.size += len(data)
        if part.error:
            return
        try:
            self._spool.check_free_space(len(data))
            if part.name:
                self._spool.append(part.name, data)
            else:
                part.name = self._spool.store(
                    PARTIAL_SUFFIX, self._start(command, context_id), data
                )
        except Exception as error:
            part.error = error  # the answer must wait for the whole request

    def _start(self, command: Any, context_id: int | None) -> bytes:
        contexts = self._association.accepted_contexts
        syntax = next(c.transfer_syntax[0] for c in contexts if c.context_id == context_id)
        return preamble_and_meta(
            command.AffectedSOPClassUID, command.AffectedSOPInstanceUID, syntax
        )
