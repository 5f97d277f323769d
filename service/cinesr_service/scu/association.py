"""Opens an association with a peer, or says in a sentence why it cannot be."""

import socket
from typing import Any

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext

from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination, split_address
from cinesr_service import network
from cinesr_service.scu.statuses import LinkError, unreachable
from cinesr_service.turns import install_socket_wait

CONNECT_S = 10


def associate(
    settings: Settings,
    peer: Destination,
    contexts: list[PresentationContext],
    *,
    purpose: str,
    roles: list[Any] | None = None,
) -> Association:
    """An established association, or LinkError. `purpose` names the contexts in words."""
    connected = False

    def on_connection(event: Event) -> None:
        nonlocal connected
        connected = True
        if connection := network.socket_of(event):
            network.set_socket_options(connection, peer.timeout_s)

    called_ae, host, port = split_address(peer.location)
    tls = network.client_tls(settings, peer) if peer.tls else None
    ae = network.application_entity(settings)
    ae.connection_timeout = min(CONNECT_S, peer.timeout_s)
    ae.acse_timeout = ae.dimse_timeout = peer.timeout_s
    ae.network_timeout = None
    try:
        association = ae.associate(
            host,
            port,
            contexts,
            ae_title=called_ae,
            max_pdu=network.MAX_PDU_BYTES,
            ext_neg=roles,
            tls_args=(tls, host) if tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, on_connection)],
        )
        if not connected:  # pynetdicom keeps the cause to itself
            with socket.create_connection((host, port), ae.connection_timeout) as probe:
                if tls:
                    tls.wrap_socket(probe, server_hostname=host).close()
    except (OSError, UnicodeError) as error:
        raise unreachable(peer.location, error) from None
    if not association.is_established:
        raise LinkError(f"{peer.location} {_why_not_established(association, purpose)}.")
    install_socket_wait(association)
    return association


def _why_not_established(association: Association, purpose: str) -> str:
    answer: Any = association.acceptor.primitive
    if association.is_rejected:
        return f"rejected the association ({answer.reason_str.lower()})"
    if answer is not None:
        return f"does not accept {purpose} from this node"
    return "did not answer the association request (it may hang, or differ about TLS)"
