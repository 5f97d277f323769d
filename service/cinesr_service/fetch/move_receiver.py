"""A Storage SCP for the length of a fetch, where the PACS can only send by C-MOVE."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pynetdicom import evt
from pynetdicom.events import Event

from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import AllowedCaller, Destination, is_loopback, split_address
from cinesr_service import network
from cinesr_service.fetch.pacs import STORAGE_SYNTAXES
from cinesr_service.fetch.query import FetchError
from cinesr_service.scp.allow_list import RejectReason
from cinesr_service.scp.listener import Listener
from cinesr_service.turns import install_socket_wait


class MoveReceiver:
    """Listens as the node would, but only to the PACS's addresses and to `allowed_senders`."""

    def __init__(
        self, settings: Settings, pacs: Destination, on_store: Callable[[Event], int]
    ) -> None:
        self._settings = settings
        self.last_rejection: str | None = None  # the latest caller that was, and why
        found = socket.getaddrinfo(split_address(pacs.location)[1], None)
        addresses = {str(address[4][0]).partition("%")[0] for address in found}
        self._callers = [*map(AllowedCaller.model_validate, addresses), *settings.allowed_senders]
        if is_loopback(settings.host) and not any(map(is_loopback, addresses)):
            raise FetchError(
                f"Without C-GET the PACS must call this machine, and cannot reach {settings.host}: "
                "give --host, this machine's address."
            )
        ae = network.application_entity(settings)
        for storage, syntaxes in STORAGE_SYNTAXES.items():
            ae.add_supported_context(storage, list(syntaxes))
        handlers: list[Any] = [
            (evt.EVT_C_STORE, on_store),
            (evt.EVT_REQUESTED, lambda event: install_socket_wait(event.assoc)),
        ]
        try:
            self._server = ae.make_server(
                (settings.host, settings.port),
                evt_handlers=handlers,
                server_class=Listener,
                tls=network.server_tls(settings),
                access=self,
            )
        except OSError as error:
            cause = network.cannot_listen(error, settings.host, settings.port, "--port")
            raise SettingsError(
                f"{cause} Without C-GET the PACS must call this machine: beside a running node, "
                "give the fetch an --ae-title and a --port of its own, which the PACS must know."
            ) from None
        self._stopping = False
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def close(self) -> None:
        self._stopping = True
        with suppress(OSError):
            self._server.socket.shutdown(socket.SHUT_RDWR)  # type: ignore[union-attr]
        self._accepting.join()
        self._server.server_close()
        self._server.ae.shutdown()

    def allows_host(self, host: str) -> bool:
        return any(caller.matches_host(host) for caller in self._callers)

    def reject_reason(self, called_ae: str, calling_ae: str, host: str) -> RejectReason | None:
        if any(caller.admits(calling_ae, host) for caller in self._callers):
            return None
        self.last_rejection = f"{host} was turned away, as it is not in allowed_senders"
        return RejectReason.CALLING_AE_TITLE_NOT_RECOGNIZED

    def cut_off(self, peer: str, why: str) -> None:
        self.last_rejection = f"{peer} was cut off, as {why}"

    def _accept(self) -> None:
        while not self._stopping:
            self._server.handle_request()
