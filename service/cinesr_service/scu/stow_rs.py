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
from cinesr_service.scu.statuses import LinkError, RefusedError, check_stored, unreachable

IMAGES_A_REQUEST = 10
_STORED, _FAILED, _INSTANCE_UID, _FAILURE_REASON = "00081199", "00081198", "00081155", "00081197"
_PERMANENT = (400, 409, 413, 415)  # others, such as a wrong password, can be mended at either end


class StowLink:
    def __init__(self, settings: Settings, destination: Destination) -> None:
        self._destination = destination
        self._session = session = requests.Session()
        session.trust_env = False  # images must not follow a proxy that was set for other traffic
        session.headers["Accept"] = "application/dicom+json"
        session.verify = str(destination.tls_ca) if destination.tls_ca else True
        if destination.tls and settings.tls_certificate:
            key = settings.tls_key or settings.tls_certificate
            session.cert = str(settings.tls_certificate), str(key)
        if destination.token:
            session.headers["Authorization"] = f"Bearer {destination.token.get_secret_value()}"
        elif destination.username:
            password = destination.password.get_secret_value() if destination.password else ""
            session.auth = destination.username.encode(), password.encode()  # type: ignore[assignment]
        self._searches = self._greet()

    def close(self) -> None:
        self._session.close()

    def takes(self, sop_class: str) -> bool:
        return True  # DICOMweb negotiates nothing; the setting `classic` decides

    def echo(self) -> None:
        """A service that only stores cannot be searched, so it is asked to store nothing."""
        if self._searches:
            return
        response = self._send([])
        content_type = response.headers.get("Content-Type", "")
        understood = response.ok and ("dicom" in content_type or "json" in content_type)
        if not (understood or response.status_code in (204, 400, 409)):
            raise LinkError(
                f"It answered HTTP {response.status_code}, and not as a DICOMweb service does: "
                "check the path in url, and this user's rights."
            )

    def store(self, images: Sequence[Image]) -> Iterator[str]:
        """Yields the UID of each image once it is stored."""
        for start in range(0, len(images), IMAGES_A_REQUEST):
            yield from self._post(images[start : start + IMAGES_A_REQUEST])

    def _greet(self) -> bool:
        """Searches for a study that cannot exist. Returns whether DICOMweb answered."""
        response = self._request("GET", params={"StudyInstanceUID": "2.25.0", "limit": "1"})
        if response.status_code in (401, 502, 503, 504):
            raise LinkError(_answered(response))
        return response.ok and "dicom+json" in response.headers.get("Content-Type", "")

    def _send(self, images: Sequence[Image]) -> requests.Response:
        body = _Multipart([image.path for image in images])
        return self._request("POST", data=body, headers={"Content-Type": body.kind})

    def _post(self, images: Sequence[Image]) -> Iterator[str]:
        response = self._send(images)
        statuses = _statuses(response)
        uids = [image.identity.sop_instance_uid for image in images]
        yield from (uid for uid in uids if statuses.get(uid) == 0)
        for uid in uids:
            if uid not in statuses:  # a login page answers 200 too, so only a named UID counts
                permanent = response.status_code in _PERMANENT
                raise (RefusedError if permanent else LinkError)(_answered(response))
            if statuses[uid]:
                check_stored(statuses[uid])
                yield uid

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


def _answered(response: requests.Response) -> str:
    unconfirmed = ", but did not confirm every image" if response.ok else ""
    return f"It answered HTTP {response.status_code}{unconfirmed}."


def _statuses(response: requests.Response) -> dict[str, int]:
    """Each instance that the answer names: 0 if stored, else why not."""

    def values(item: Any, tag: str) -> Any:
        return item.get(tag, {}).get("Value") or []

    try:
        answer = response.json()
        statuses = {values(item, _INSTANCE_UID)[0]: 0 for item in values(answer, _STORED)}
        for item in values(answer, _FAILED):
            statuses[values(item, _INSTANCE_UID)[0]] = int(values(item, _FAILURE_REASON)[0])
    except (ValueError, LookupError, AttributeError, TypeError):
        return {}
    return statuses
