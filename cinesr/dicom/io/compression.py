"""The ways in which a result may be compressed. It is quick to import, as the settings need it."""

from typing import Literal, get_args

from cinesr.dicom.errors import InputError

Compression = Literal["none", "jpeg-ls"]


def check_compression(name: str) -> None:
    if name not in (names := get_args(Compression)):
        raise InputError(f"The compression must be {' or '.join(names)}, not {name!r}.")
