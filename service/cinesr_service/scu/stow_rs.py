"""A DICOMweb destination (PS3.18 10.5). The outbox's files go as they are, never re-encoded."""

import secrets
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import requests

from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import LinkError, unreachable
from cinesr_service.scu.stow_response import read_module, stored_uids

IMAGES_PER_REQUEST = 10
_JSON, _XML = "application/dicom+json", "application/dicom+xml"


class StowLink:
    """An HTTP session with a DICOMweb destination."""

    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._destination = destination
        self._session = session = requests.Session()
        session.trust_env = False  # images must not follow a proxy that was set for other traffic
        session.headers["Accept"] = _JSON
        session.verify = str(destination.tls_ca) if destination.tls_ca else True
        if destination.tls and settings.tls_certificate:
            key = settings.tls_key or settings.tls_certificate
            session.cert = str(settings.tls_certificate), str(key)
        if destination.token:
            session.headers["Authorization"] = f"Bearer {destination.token.get_secret_value()}"
        elif destination.username:
            password = destination.password.get_secret_value() if destination.password else ""
            session.auth = destination.username.encode(), password.encode()  # type: ignore[assignment]
        self._compresses = destination.compression != "none"
        self._supports_qido = self._probe_qido()

    def close(self) -> None:
        self._session.close()

    def accepts(self, sop_class: str) -> bool:
        return True  # DICOMweb negotiates nothing; the setting `classic` decides

    def echo(self) -> None:
        """Checks that it answers. One that cannot be searched is asked to store nothing."""
        if self._supports_qido:
            return
        response = self._send([])
        understood = response.status_code < 300 and read_module(response)
        if not (understood or response.status_code in (204, 400, 409)):
            raise LinkError(
                f"It answered HTTP {response.status_code}, and not as a DICOMweb service does: "
                "check the path in url, and this user's rights."
            )

    def store(self, images: Sequence[Image]) -> Iterator[str]:
        """Sends images by STOW-RS, and yields the UID of each once it is stored."""
        for start in range(0, len(images), IMAGES_PER_REQUEST):
            batch = images[start : start + IMAGES_PER_REQUEST]
            yield from self._store_batch({image.ids.sop_instance_uid: image for image in batch})

    def _store_batch(self, owed: dict[str, Image]) -> Iterator[str]:
        response = self._send(list(owed.values()))
        try:
            for uid in stored_uids(response, list(owed)):
                del owed[uid]
                yield uid
        except LinkError:
            # Nothing is negotiated, and servers refuse a transfer syntax with various answers.
            if not self._compresses:
                raise
            self._compresses = False
            yield from self._store_batch(owed)

    def _probe_qido(self) -> bool:
        """Searches for a study that cannot exist. Returns whether DICOMweb answered."""
        response = self._request("GET", params={"StudyInstanceUID": "2.25.0", "limit": "1"})
        if response.status_code in (401, 502, 503, 504):
            raise LinkError(f"It answered HTTP {response.status_code}.")
        return response.ok and "dicom+json" in response.headers.get("Content-Type", "")

    def _send(self, images: Sequence[Image]) -> requests.Response:
        body = _Multipart([(self._compresses and i.compressed_path) or i.path for i in images])
        response = self._request("POST", data=body, headers={"Content-Type": body.kind})
        if response.status_code == 406 and self._session.headers["Accept"] == _JSON:
            self._session.headers["Accept"] = _XML  # not both at once, which some servers refuse
            return self._send(images)
        return response

    def _request(self, method: str, **options: Any) -> requests.Response:
        url, timeout_s = self._destination.location, self._destination.timeout_s
        try:
            return self._session.request(
                method,
                f"{url.rstrip('/')}/studies",
                timeout=(min(timeout_s, 10), timeout_s),
                allow_redirects=False,
                **options,
            )
        except OSError as error:
            raise unreachable(url, error) from None


class _Multipart:
    """A body that is read as it is sent. It has a length, as some servers take no chunks."""

    def __init__(self, paths: Sequence[Path]) -> None:
        boundary = secrets.token_hex(16)
        self.kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        self._parts: list[bytes | Path] = []
        for path in paths:
            self._parts += opening, path, b"\r\n"
        self._parts.append(f"--{boundary}--\r\n".encode())

    def __len__(self) -> int:
        return sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in self._parts)

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            with BytesIO(part) if isinstance(part, bytes) else part.open("rb") as file:
                while piece := file.read(1 << 20):
                    yield piece
