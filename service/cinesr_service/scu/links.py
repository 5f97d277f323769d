"""Connections to destinations."""

from contextlib import closing

from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr_service.scu.dimse import DimseLink
from cinesr_service.scu.stow_rs import StowLink

Link = DimseLink | StowLink


def connect(settings: Settings, destination: Destination) -> closing[Link]:
    """Opens a link to a destination. Raises LinkError with the cause."""
    return closing((DimseLink if destination.address else StowLink)(settings, destination))


def echo(settings: Settings, destination: Destination) -> None:
    """C-ECHO, or its like for DICOMweb. Raises LinkError with the cause."""
    brief = destination.model_copy(update={"timeout_s": min(destination.timeout_s, 10)})
    with connect(settings, brief) as link:
        link.echo()
