"""The other nodes, as the settings describe them: who may send, and who receives."""

import ipaddress
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    IPvAnyNetwork,
    SecretStr,
    model_validator,
)

from cinesr.dicom.io.compression import Compression
from cinesr.node.settings.secrets import with_secret_files
from cinesr.node.settings.values import (
    AeTitle,
    CallingAeTitle,
    ListFromText,
    LocalPath,
    Section,
    Text,
    ae_title,
    looks_like_an_address,
    matching,
)

_FORMS = "write it as AE, AE@ADDRESS, AE@NETWORK/BITS or *@NETWORK/BITS, such as *@192.0.2.0/24"


def split_address(address: str) -> tuple[str, str, int]:
    """The AE title, host and port in `AE@HOST:PORT`."""
    match = re.fullmatch(r"(.+)@\[?([\w.:-]+?)\]?:(\d{1,5})", address.strip())
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("write it as AE@HOST:PORT, such as ORTHANC@127.0.0.1:4242")
    return ae_title(match[1]), match[2], int(match[3])


def _address(text: str) -> str:
    split_address(text)
    return text.strip()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


Address = Annotated[str, AfterValidator(_address)]


class AllowedCaller(Section):
    """An entry of the allow-list: `AE`, `AE@ADDRESS`, `AE@NETWORK/BITS` or `*@NETWORK/BITS`."""

    ae_title: AeTitle
    network: IPvAnyNetwork | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        title, at, network = value.strip().partition("@")
        if at:
            ae_title(value if re.search("[,;]", value) else title)
            return {"ae_title": title, "network": network.strip()}
        with suppress(ValueError):
            return {"ae_title": "*", "network": ipaddress.ip_network(title)}
        if looks_like_an_address(title):
            raise ValueError(_FORMS)
        return {"ae_title": title}

    @model_validator(mode="after")
    def _check_wildcard(self) -> Self:
        if self.ae_title != "*" and re.search("[*?]", self.ae_title):
            raise ValueError(_FORMS)
        return self

    def admits(self, calling_ae: str, host: str) -> bool:
        return self.ae_title in ("*", calling_ae) and self.matches_host(host)

    def matches_host(self, host: str) -> bool:
        address = ipaddress.ip_address(host)
        address = getattr(address, "ipv4_mapped", None) or address
        return not self.network or address in self.network


class Destination(Section):
    """A PACS or workstation that gets results, by C-STORE or STOW-RS."""

    name: Annotated[
        str, matching(r"[\w.-]{1,32}", "1 to 32 letters, digits, _, . or -, with no space")
    ] = Field(description="Its name in the console, commands and metrics.")
    address: Address | None = Field(default=None, description="AE@HOST:PORT, to send by C-STORE.")
    url: Text | None = Field(
        default=None, description="The root of a DICOMweb service, to send by STOW-RS."
    )
    from_ae_titles: Annotated[tuple[CallingAeTitle, ...], ListFromText] = Field(
        default=(), description="Only series from these calling AE titles go here; empty means all."
    )
    associations: int = Field(default=3, ge=1, le=16, description="Connections to use at once.")
    timeout_s: float = Field(default=60, gt=0, description="How long to wait for an answer.")
    commitment: bool = Field(
        default=False, description="Count a series as delivered only after storage commitment."
    )
    whole_stacks: bool = Field(
        default=False, description="Send nothing of a stack until all its slices are ready."
    )
    classic: bool = Field(
        default=False, description="Send classic MR images even for Enhanced MR input."
    )
    compression: Compression = Field(
        default="none", description="jpeg-ls sends losslessly compressed images where it may."
    )
    tls: bool = Field(
        default=False,
        description="Use DICOM TLS, offering tls_certificate as the client certificate.",
    )
    tls_ca: LocalPath | None = Field(
        default=None, description="Certificates (PEM) that vouch for it; by default the system's."
    )
    username: str | None = Field(default=None, description="The DICOMweb user.")
    password: SecretStr | None = Field(default=None, description="That user's password.")
    token: SecretStr | None = Field(default=None, description="A bearer token for DICOMweb.")

    @model_validator(mode="before")
    @classmethod
    def _read_secrets(cls, values: Any) -> Any:
        return with_secret_files(cls, values) if isinstance(values, dict) else values

    @model_validator(mode="after")
    def _check_protocol(self) -> Self:
        if (self.address is None) == (self.url is None):
            raise ValueError("give either address (AE@HOST:PORT) or url (DICOMweb)")
        if self.url is not None:
            url = urlsplit(self.url)
            if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
                raise ValueError("url must be http(s)://HOST/PATH, with any password kept apart")
            if url.path.rstrip("/").endswith("/studies") or url.query or url.fragment:
                raise ValueError("url must be the DICOMweb root, without /studies or a query")
            if self.commitment:
                raise ValueError("storage commitment needs address, not url")
            if self.tls and url.scheme != "https":
                raise ValueError("tls needs a url that starts with https")
        elif self.tls_ca and not self.tls:
            raise ValueError("tls_ca has no effect without tls = true")
        return self

    @property
    def location(self) -> str:
        return self.address or self.url or ""

    def accepts_any_of(self, calling_aes: Collection[str]) -> bool:
        return not self.from_ae_titles or any(ae in calling_aes for ae in self.from_ae_titles)
