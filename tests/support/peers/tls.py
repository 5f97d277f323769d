"""Self-signed certificates for loopback."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.peers.process import find_program


@dataclass(frozen=True)
class Certificate:
    certificate: Path
    key: Path


def make_certificate(folder, name):
    """Valid for localhost and 127.0.0.1. Being self-signed, it is also its own trust anchor."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    made = Certificate(Path(folder, f"{name}.crt"), Path(folder, f"{name}.key"))
    command = [find_program("openssl", "openssl"), "req", "-x509", "-nodes", "-days", "2"]
    command += ["-newkey", "rsa:2048", "-subj", f"/CN={name}"]
    command += ["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]
    command += ["-keyout", made.key, "-out", made.certificate]
    subprocess.run(command, check=True, capture_output=True)
    return made
