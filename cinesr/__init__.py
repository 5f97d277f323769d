"""Super-resolution of short-axis cardiac cine MRI."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cinesr.api import enhance
    from cinesr.pipeline import enhance_array

__all__ = ["enhance", "enhance_array"]
_HOMES = {"enhance": "cinesr.api", "enhance_array": "cinesr.pipeline"}


def __getattr__(name: str) -> object:
    """Imports on first use, so that the service and `cinesr --help` never load torch."""
    if name not in _HOMES:
        raise AttributeError(f"module 'cinesr' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
