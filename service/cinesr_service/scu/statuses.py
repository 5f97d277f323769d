"""What a destination's answer means. STOW-RS uses C-STORE's codes (PS3.18 annex I)."""

import socket
import ssl

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS

from cinesr.errors import CinesrError

_ALREADY_STORED = 0x0111
_NEVER = {0x0117, 0x0122, 0x0124, 0x0211}  # bad UID, class unsupported, not authorised, no C-STORE
_DCM4CHEE_NEVER = {0xA777, 0xA778, 0xA779, 0xA77B}  # rejected or conflicting, though in 0xA7xx


class LinkError(CinesrError):
    """Trying again later may help."""


class RefusedError(LinkError):
    """Sending the same again would not help."""


def check_stored(status: int) -> None:
    if status in (0x0000, 0x0001, _ALREADY_STORED) or status >> 12 == 0xB:
        return
    words = STORAGE_SERVICE_CLASS_STATUS.get(status, ("", "no standard meaning"))[1].lower()
    if status in _NEVER | _DCM4CHEE_NEVER or status >> 8 == 0xA9 or status >> 12 == 0xC:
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
