"""Tells which stack a refused image would have belonged to."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import Header, printable
from cinesr.dicom.headers.read_header import read_header, read_refused_header
from cinesr.dicom.io.instance import MR_CLASSES


@dataclass
class LatestImage:
    """The header of an association's latest MR image that could be read."""

    header: Header | None = None
    request: object = None  # that brought it

    def read(self, request: object, content: bytes | Path) -> Header:
        try:
            header = read_header(content)
        except InputError:
            self._keep(request, read_refused_header(content))
            raise
        self._keep(request, header)
        return header

    def header_for_refused(self, request: Any) -> Header | None:
        """The header under which to record a refused image.

        One that cannot be read is taken to belong with the one before.
        """
        if not self.header or request.AffectedSOPClassUID not in MR_CLASSES:
            return None
        header = replace(self.header, frames=self.header.frames[:1])
        uid = printable(request.AffectedSOPInstanceUID[:128])
        return header if request is self.request else replace(header, sop_instance_uid=uid)

    def _keep(self, request: object, header: Header | None) -> None:
        if header and header.sop_class_uid in MR_CLASSES:
            self.header, self.request = header, request
