"""Has an association's socket thread wait for the side whose turn it is, instead of sleeping.

pynetdicom sleeps for a millisecond whenever it finds nothing to read or to send, which is several
times an image.
"""

import select
import socket
import ssl
from contextlib import suppress

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event

from cinesr_service import network

LONGEST_WAIT_S = 0.02  # which is all that it costs if a side speaks out of turn
_PENDING = 0xFF00, 0xFF01  # more responses follow: PS3.7 annex C
# The upper layer has sent data, received data, accepted, or asked for a release: PS3.8 9.2.2.
_ACTIONS = "DT-1", "DT-2", "AE-7", "AR-1"


def install_socket_wait(association: Association) -> None:
    our_turn = False

    def on_message(event: Event) -> None:
        nonlocal our_turn
        our_turn = event.message.command_set.get("Status") not in _PENDING

    def on_action(event: Event) -> None:
        nonlocal our_turn
        outgoing = association.dul.to_provider_queue
        if our_turn:
            our_turn = False
            with outgoing.not_empty:
                outgoing.not_empty.wait_for(lambda: outgoing.queue, LONGEST_WAIT_S)
        elif event.action in _ACTIONS and outgoing.empty():
            _await_peer(network.socket_of(event))

    association.bind(evt.EVT_DIMSE_RECV, on_message)
    association.bind(evt.EVT_FSM_TRANSITION, on_action)


def _await_peer(connection: socket.socket | None) -> None:
    if not connection or (isinstance(connection, ssl.SSLSocket) and connection.pending()):
        return
    with suppress(OSError, ValueError):
        # DCMTK writes a message in pieces and awaits each one's ACK, which Linux delays 40 ms.
        if hasattr(socket, "TCP_QUICKACK"):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        select.select([connection], [], [], LONGEST_WAIT_S)
