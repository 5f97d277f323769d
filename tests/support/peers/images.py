"""Real images, which the repository does not hold."""

import os
from pathlib import Path

from tests.support.peers.process import MissingPeerError


def real_images():
    if folder := os.environ.get("CINE_IMAGES"):
        return Path(folder)
    raise MissingPeerError("no real images: set CINE_IMAGES (see docs/contributing.md)")
