"""Real programs to test and measure against, each on free ports and reached over loopback.

A server is a context manager that starts it and stops it. Nothing here needs pytest.
"""

from tests.peers import dcmtk
from tests.peers.databases import Postgres, Redis
from tests.peers.dcmtk import StoreScp, dciodvfy_errors
from tests.peers.images import real_images
from tests.peers.node import NodeProcess, WorkerProcess, cinesr
from tests.peers.orthanc import Orthanc
from tests.peers.process import MissingPeerError, Server, find_program, free_port, wait_until
from tests.peers.prometheus import Prometheus
from tests.peers.tls import Certificate, make_certificate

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
