"""Real programs to test and measure against, each on free ports and reached over loopback.

A server is a context manager that starts it and stops it. Nothing here needs pytest.
"""

from tests.support.peers import dcmtk
from tests.support.peers.databases import Postgres, Redis
from tests.support.peers.dcmtk import StoreScp, dciodvfy_errors
from tests.support.peers.images import real_images
from tests.support.peers.node import NodeProcess, WorkerProcess, cinesr
from tests.support.peers.orthanc import Orthanc
from tests.support.peers.process import (
    MissingPeerError,
    Server,
    find_program,
    free_port,
    wait_until,
)
from tests.support.peers.prometheus import Prometheus
from tests.support.peers.tls import Certificate, make_certificate

__all__ = [
    "Certificate",
    "MissingPeerError",
    "NodeProcess",
    "Orthanc",
    "Postgres",
    "Prometheus",
    "Redis",
    "Server",
    "StoreScp",
    "WorkerProcess",
    "cinesr",
    "dciodvfy_errors",
    "dcmtk",
    "find_program",
    "free_port",
    "make_certificate",
    "real_images",
    "wait_until",
]
