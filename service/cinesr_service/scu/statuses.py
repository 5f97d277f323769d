"""What a destination's answer means. STOW-RS uses C-STORE's codes (PS3.18 annex I)."""

import socket
import ssl

from pynetdicom.status import (
    STATUS_SUCCESS,
    STATUS_WARNING,
    STORAGE_SERVICE_CLASS_STATUS,
    code_to_category,
)

from cinesr.errors import CinesrError

_DUPLICATE = {0x0111, 45070}  # the second is Azure's; its 45071 is "being created", and may fail
# The failures of PS3.7 annex C that blame the request, and not the state of the peer.
_PERMANENT = {0x0105, 0x0106, 0x0112, 0x0114, 0x0115, 0x0117, 0x0118, 0x0119}
_PERMANENT |= {0x0120, 0x0121, 0x0122, 0x0124, 0x0211, 0x0212}
_DCM4CHEE_PERMANENT = {0xA777, 0xA778, 0xA779, 0xA77B}  # rejected or conflicting, though in 0xA7xx


class LinkError(CinesrError):
    """A failure to send, after which trying again later may help."""


class RefusedError(LinkError):
    """A destination's refusal, after which sending the same again would not help."""


def check_stored(status: int) -> None:
    """Raises unless a C-STORE's status is a success, a warning or a duplicate."""
    if code_to_category(status) not in (STATUS_SUCCESS, STATUS_WARNING):
        check_not_failed(status)


def check_not_failed(status: int) -> None:
    """Raises unless a failure's status or reason says that the image was there already."""
    if status in _DUPLICATE:
        return
    _, meaning = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", ""))
    words = meaning.lower() or "no standard meaning"
    if status in _PERMANENT | _DCM4CHEE_PERMANENT or status >> 8 == 0xA9 or status >> 12 == 0xC:
        raise RefusedError(f"It refused an image with status 0x{status:04X} ({words}).")
    raise LinkError(f"It answered 0x{status:04X} ({words}).")


def unreachable(host: str, error: BaseException) -> LinkError:
    while error.__context__ and type(error).__module__ not in ("builtins", "socket", "ssl"):
        error = error.__context__  # requests and urllib3 wrap the cause several times
    if isinstance(error, ssl.SSLCertVerificationError):
        cause = f"its certificate is not trusted ({error.verify_message.rstrip('.')})"
    elif isinstance(error, ssl.SSLError):
        cause = f"TLS failed ({(error.reason or 'closed').lower().replace('_', ' ')})"
    elif isinstance(error, TimeoutError):
        cause = "no answer in time"
    elif isinstance(error, socket.gaierror):
        cause = "its host name is unknown"
    else:
        cause = (getattr(error, "strerror", None) or "the connection broke").lower()
    return LinkError(f"Cannot reach {host}: {cause}.")
