"""Why an input cannot be used."""

from cinesr.errors import CinesrError


class InputError(CinesrError):
    """An instance or a series cannot be read or enhanced."""


class NotDicomError(InputError):
    """The bytes are not a DICOM instance at all."""


class LimitError(InputError):
    """The input is larger than `cinesr.dicom.limits` allows."""
