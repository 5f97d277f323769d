"""The node's settings, with their defaults and checks. `loading` reads them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from cinesr.dicom import limits
from cinesr.dicom.cine.selection import Rules
from cinesr.dicom.headers.scanners import ScanParameters
from cinesr.models.strength import DEFAULT_DENOISE
from cinesr.node.errors import SettingsError
from cinesr.node.settings.peers import Address, AllowedCaller, Destination, is_loopback
from cinesr.node.settings.values import (
    AeTitle,
    CallingAeTitle,
    CheckedRules,
    ListFromText,
    LocalPath,
    NameOrFile,
    ScannerModels,
    Section,
    TableFromJson,
    Text,
    local_path,
    matching,
)


class Settings(Section):
    """Every setting of a node. The descriptions also make the file that `cinesr init` writes."""

    ae_title: AeTitle = Field(default="CINESR", description="The AE title that senders must call.")
    host: Text = Field(
        default="127.0.0.1",
        description="The address to listen on. Beyond loopback it needs allowed_senders.",
    )
    port: int = Field(default=11112, ge=1, le=65535, description="The DICOM port.")
    allowed_senders: Annotated[tuple[AllowedCaller, ...], ListFromText] = Field(
        default=(), description="Who may send: AE, AE@ADDRESS, AE@NETWORK/BITS or *@NETWORK/BITS."
    )
    max_associations: int = Field(default=64, ge=1, description="Senders served at once.")
    tls: bool = Field(default=False, description="Accept only TLS on the DICOM port.")
    tls_certificate: LocalPath | None = Field(
        default=None, description="This node's certificate (PEM)."
    )
    tls_key: LocalPath | None = Field(
        default=None, description="Its private key (PEM, not encrypted)."
    )
    tls_client_ca: LocalPath | None = Field(
        default=None,
        description="If set, senders must show a certificate that these (PEM) vouch for.",
    )

    http_host: Text | None = Field(
        default=None,
        description="The console's address, if not host. Beyond loopback it needs http_password.",
    )
    http_port: int = Field(
        default=8080, ge=1, le=65535, description="The console's and metrics' port."
    )
    http_password: SecretStr | None = Field(
        default=None, description="The console's and API's password."
    )

    pacs: Address | None = Field(
        default=None, description='Where results go, as AE@HOST:PORT: a destination named "pacs".'
    )
    destinations: Annotated[tuple[Destination, ...], ListFromText] = Field(
        default=(), description="Further destinations, each with its own queue."
    )
    shadow: bool = Field(
        default=False,
        description="Do everything but send. Results stay unless a person sends them.",
    )
    fetch_from: Address | None = Field(
        default=None, description="Whom `cinesr fetch` asks, as AE@HOST:PORT, if not pacs."
    )
    retry_max_s: float = Field(
        default=60,
        gt=0,
        description="The longest pause between tries at a destination that is down.",
    )

    data_dir: Annotated[LocalPath, AfterValidator(Path.absolute)] = Field(
        default=Path("~/.local/share/cinesr"),
        validate_default=True,
        description="Holds the spool, and by default the database and the broker.",
    )
    database_url: SecretStr | None = Field(
        default=None, description="postgresql://USER@HOST/NAME; by default SQLite in data_dir."
    )
    database_password: SecretStr | None = Field(
        default=None, description="The password for database_url."
    )
    broker_url: SecretStr | None = Field(
        default=None, description="redis://HOST:PORT/0; by default a folder in data_dir."
    )
    broker_password: SecretStr | None = Field(
        default=None, description="The password for broker_url."
    )
    retention_days: float = Field(
        default=7,
        ge=0,
        description="Running time after which a finished job loses pixels and identifiers.",
    )
    min_free_mb: int = Field(
        default=1024,
        ge=0,
        description="Images are refused when the spool's disk has less free than this.",
    )

    workers: int = Field(default=1, ge=0, description="Workers that `cinesr serve` runs itself.")
    device: Annotated[str, matching(r"auto|cpu|cuda(:\d+)?", "auto, cpu or cuda:N")] = Field(
        default="auto", description="auto, cpu or cuda:N."
    )
    model: NameOrFile = Field(
        default="default", description="The name of shipped weights, or a checkpoint file."
    )
    scanner_models: ScannerModels = Field(
        default=(), description="Other weights for some scanners, ahead of sender_models."
    )
    sender_models: Annotated[dict[CallingAeTitle, NameOrFile], TableFromJson] = Field(
        default={}, description="Other weights for some senders, by calling AE title."
    )
    allow_worse_model: bool = Field(
        default=False, description="Serve fine-tuned weights that did worse than the shipped ones."
    )
    scale: float = Field(
        default=2.0,
        ge=1,
        le=limits.MAX_SCALE,
        description="Output resolution over acquired resolution.",
    )
    denoise: float = Field(
        default=DEFAULT_DENOISE,
        ge=0,
        le=1,
        description="The share of the noise that is taken out. 0 only sharpens.",
    )
    marker: Annotated[
        str, matching(r"[A-Za-z0-9_+-]{1,12}", "1 to 12 of A-Z, a-z, 0-9, _, + and -")
    ] = Field(
        default="SR",
        description="What a derived series' description starts with.",
    )
    keep_private_tags: bool = Field(
        default=False, description="Copy vendors' private tags, though they describe the old grid."
    )
    rules: CheckedRules = Field(
        default=Rules(), description="Which series to enhance; by default, every short-axis cine."
    )

    quiet_s: float = Field(
        default=2,
        ge=0,
        description="Silence after a clean release before a series counts as finished.",
    )
    quiet_unreleased_s: float = Field(
        default=20, ge=0, description="The same, while the association is open or after it broke."
    )
    aborting_senders: Annotated[tuple[CallingAeTitle, ...], ListFromText] = Field(
        default=(),
        description="Calling AE titles that end every association with an abort, and mean no harm.",
    )
    stack_quiet_s: float = Field(
        default=120, ge=0, description="Silence before a stack counts as whole, for whole_stacks."
    )
    lease_s: float = Field(
        default=15, ge=1, description="A slice is taken from a worker that is silent for this long."
    )
    stall_s: float = Field(
        default=120, ge=1, description="A worker that finishes no batch for this long is replaced."
    )

    log_format: Literal["text", "json"] = Field(default="text", description="text or json.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        default="info", description="debug, info, warning or error."
    )

    @field_validator("database_url")
    @classmethod
    def _check_file(cls, url: SecretStr | None) -> SecretStr | None:
        if url and (file := re.fullmatch("sqlite:///(.+)", url.get_secret_value())):
            local_path(file[1])
        return url

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        names = [destination.name for destination in self.all_destinations]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f'two destinations are named "{twice[0]}"')
        if self.tls and not self.tls_certificate:
            raise ValueError("tls needs tls_certificate and tls_key")
        if self.tls_client_ca and not self.tls:
            raise ValueError("tls_client_ca has no effect without tls = true")
        return self

    @property
    def all_destinations(self) -> tuple[Destination, ...]:
        pacs = (Destination(name="pacs", address=self.pacs),) if self.pacs else ()
        return pacs + self.destinations

    @property
    def all_models(self) -> tuple[str, ...]:
        by_scanner = (entry.model for entry in self.scanner_models)
        return tuple(dict.fromkeys([self.model, *by_scanner, *self.sender_models.values()]))

    def model_for(self, scan: ScanParameters, calling_aes: Sequence[str] = ()) -> str:
        fitting = (entry.model for entry in self.scanner_models if entry.fits(scan))
        by_sender = filter(None, map(self.sender_models.get, calling_aes))
        return next(fitting, next(by_sender, self.model))

    @property
    def console_host(self) -> str:
        return self.http_host or self.host

    def check_exposure(self) -> None:
        """Refuses to listen beyond loopback unguarded."""
        missing = []
        if not is_loopback(self.host) and not self.allowed_senders:
            missing.append("allowed_senders (such as SCANNER@192.0.2.10) to say who may send")
        if not is_loopback(self.console_host) and not self.http_password:
            missing.append("http_password or http_password_file to guard the console and API")
        if missing:
            raise SettingsError(f"To listen beyond loopback, set {', and '.join(missing)}.")
