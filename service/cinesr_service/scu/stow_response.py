"""What an answer to STOW-RS says of each image: PS3.18 10.5.3 and annex I."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from requests import Response

from cinesr_service.scu.statuses import LinkError, RefusedError, check_not_failed

_REFERENCED_SOP, _FAILED_SOP = "00081199", "00081198"
_INSTANCE_UID, _FAILURE_REASON = "00081155", "00081197"
_PROCESSING_FAILURE = 0x0110
# Others, such as a wrong password, can be mended at either end.
_PERMANENT = (201, 202, 204, 400, 406, 409, 413, 415)


@dataclass(frozen=True)
class StoreResponse:
    """The Store Instances Response Module."""

    stored: frozenset[str] = frozenset()
    failures: tuple[tuple[str | None, int], ...] = ()  # a server may not have read the UID


def read_module(response: Response) -> StoreResponse | None:
    """Reads a STOW-RS response in DICOM JSON, DICOM XML or an empty body.

    None for any other, such as a login page.
    """
    with suppress(ValueError, LookupError, AttributeError, TypeError, ElementTree.ParseError):
        attributes = _attributes(response)
        stored = (_values(item, _INSTANCE_UID)[0] for item in _values(attributes, _REFERENCED_SOP))
        failures = (
            (
                next(iter(_values(item, _INSTANCE_UID)), None),
                int(next(iter(_values(item, _FAILURE_REASON)), _PROCESSING_FAILURE)),
            )
            for item in _values(attributes, _FAILED_SOP)
        )
        return StoreResponse(frozenset(stored), tuple(failures))
    return None


def stored_uids(response: Response, sent: Sequence[str]) -> Iterator[str]:
    """Yields each of `sent` that is stored, and then raises LinkError if one is not."""
    module, errors = read_module(response), []
    if response.status_code == 200 and module == StoreResponse():  # it "stored all Instances"
        module = StoreResponse(frozenset(sent))
    reasons = dict(module.failures if module else ())
    for uid in sent:
        try:
            if uid in reasons:
                check_not_failed(reasons[uid])
            elif not module or uid not in module.stored:
                raise _unconfirmed(response, understood=bool(module))
        except LinkError as error:
            errors.append(error)
        else:
            yield uid
    if errors:
        raise errors[0]


def _unconfirmed(response: Response, *, understood: bool) -> LinkError:
    status = response.status_code
    kind = RefusedError if status in _PERMANENT or (status == 200 and understood) else LinkError
    if status == 406:
        return kind("It answered HTTP 406: it reports neither in DICOM JSON nor in DICOM XML.")
    unconfirmed = ", but did not confirm every image" if status < 300 else ""
    return kind(f"It answered HTTP {status}{unconfirmed}.")


def _attributes(response: Response) -> Any:
    """The body in the shape of DICOM JSON (PS3.18 F.2). Raises if it is no DICOM."""
    body = response.content.strip()
    if not body and "html" not in response.headers.get("Content-Type", ""):
        return {}
    if not body.endswith(b">"):
        [attributes] = answer if isinstance(answer := response.json(), list) else [answer]
        return {f"{int(tag, 16):08X}": attribute for tag, attribute in attributes.items()}
    root = ElementTree.fromstring(body)
    if not root.tag.endswith("NativeDicomModel"):
        raise ValueError(root.tag)
    return _from_xml(root)


def _from_xml(data_set: ElementTree.Element) -> dict[str, Any]:
    """The Native DICOM Model of PS3.19 A.1."""
    return {
        attribute.attrib["tag"]: {
            "Value": [_from_xml(item) for item in attribute.iterfind("{*}Item")]
            or [value.text.strip() for value in attribute.iterfind("{*}Value") if value.text]
        }
        for attribute in data_set.iterfind("{*}DicomAttribute")
    }


def _values(data_set: Any, tag: str) -> Any:
    return data_set.get(tag, {}).get("Value") or []
