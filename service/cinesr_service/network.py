"""The DICOM, TLS and TCP settings of both directions."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, _config
from pynetdicom.events import Event

from cinesr.dicom.io.writer import IMPLEMENTATION_CLASS_UID
from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination

# The statuses with which this node answers a C-STORE.
SUCCESS, NOT_AUTHORISED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0x0124, 0xA700, 0xC000
MAX_PDU_BYTES = 1 << 20


def application_entity(settings: Settings) -> AE:
    _config.LOG_HANDLER_LEVEL = "none"  # else it formats every message, even with logging off
    ae = AE(settings.ae_title)
    ae.implementation_class_uid, ae.implementation_version_name = IMPLEMENTATION_CLASS_UID, "CINESR"
    ae.maximum_pdu_size = MAX_PDU_BYTES
    return ae


def listen(host: str, port: int, setting: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = socket.create_server((host, port), family=family, backlog=256)
    except OSError as error:
        raise cannot_listen(error, host, port, setting) from None
    # Its connections inherit this. Without it an HTTP body can wait 40 ms for its header's ACK.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server


def cannot_listen(error: OSError, host: str, port: int, setting: str) -> SettingsError:
    cause = (error.strerror or "").partition(" (")[0].lower()
    return SettingsError(f"Cannot listen on {host}:{port}: {cause}; see --host and {setting}.")


def server_tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.tls:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load_certificate(context, settings)
    if settings.tls_client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        with _loading("tls_client_ca", settings.tls_client_ca):
            context.load_verify_locations(settings.tls_client_ca)
    return context


def client_tls(settings: Settings, destination: Destination) -> ssl.SSLContext:
    with _loading(f"tls_ca of {destination.name}", destination.tls_ca):
        context = ssl.create_default_context(cafile=destination.tls_ca)
    if destination.tls:
        _load_certificate(context, settings)
    return context


def set_socket_options(connection: socket.socket, timeout_s: float) -> None:
    """Sets a connection's socket options and timeout.

    Without a timeout, a peer that stops half-way through a PDU holds a thread for ever.
    """
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.settimeout(timeout_s)


def socket_of(event: Event) -> socket.socket | None:
    transport = event.assoc.dul.socket
    return transport.socket if transport else None


def _load_certificate(context: ssl.SSLContext, settings: Settings) -> None:
    context.minimum_version = ssl.TLSVersion.TLSv1_2  # PS3.15 B.12
    if settings.tls_certificate:
        with _loading("tls_certificate and tls_key", settings.tls_certificate):
            context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")


@contextmanager
def _loading(setting: str, path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        wrong_form = isinstance(error, ssl.SSLError)
        cause = "not matching, unencrypted PEM" if wrong_form else (error.strerror or "").lower()
        raise SettingsError(f"Cannot load {setting} ({path}): {cause}.") from None
