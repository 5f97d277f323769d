"""`cinesr serve`: puts the parts together, and takes them down in order."""

import gc
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from time import monotonic
from typing import NoReturn

import uvicorn

from cinesr.errors import CinesrError
from cinesr.node import open_node
from cinesr.node.errors import OwnershipError
from cinesr.node.ingest.associations import AssociationLog
from cinesr.node.ingest.intake import Intake
from cinesr.node.ingest.legacy_files import register_legacy_files
from cinesr.node.logs import start_logging
from cinesr.node.ownership import Ownership
from cinesr.node.settings import Settings
from cinesr.node.signals import on_termination
from cinesr_service import network
from cinesr_service.dispatcher import Dispatcher
from cinesr_service.housekeeping import Housekeeping
from cinesr_service.periodic import IDLE_S, PeriodicThread
from cinesr_service.scp.quiet_period import QuietTimer
from cinesr_service.scp.storage import Receiver
from cinesr_service.scu.commitment import Commitment
from cinesr_service.scu.outbox import Outbox
from cinesr_service.scu.sender import DeliveryThread
from cinesr_service.scu.transfer import Route
from cinesr_service.supervisor import Supervisor
from cinesr_service.web import create_app

log = logging.getLogger("cinesr.service")
RECEIVING_GRACE_S, SHUTDOWN_S = 10, 20
# After each of its system calls, the receiver waits this long for a busy thread.
SWITCH_INTERVAL_S = 0.0005


def serve(settings: Settings) -> NoReturn:
    settings.check_exposure()
    start_logging(settings)
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    ownership = Ownership(settings)
    node = open_node(settings, create=True)
    stop_requests: queue.SimpleQueue[CinesrError | None] = queue.SimpleQueue()

    def on_progress() -> None:
        for thread in delivering:
            thread.wake()

    quiet_timer, commitment = QuietTimer(settings), Commitment(node)
    outbox = Outbox(node)
    routes = [Route(node, to, outbox, quiet_timer, commitment) for to in settings.all_destinations]
    delivering = list(map(DeliveryThread, routes))
    intake, association_log = Intake(node), AssociationLog(node)
    register_legacy_files(node, intake)
    dispatcher = Dispatcher(node, quiet_timer, association_log, on_progress)
    receiver = Receiver(
        node, intake, quiet_timer, association_log, dispatcher.planning.wake, commitment.on_report
    )
    http_socket = network.listen(settings.console_host, settings.http_port, "--http-port")
    http = uvicorn.Server(
        uvicorn.Config(create_app(node), log_config=None, access_log=False, lifespan="off")
    )
    workers = [
        Supervisor(node, index, stop_requests.put).thread for index in range(settings.workers)
    ]
    lock_renewal = PeriodicThread(
        "lock on the database", lambda: _renew_ownership(ownership, stop_requests.put)
    )
    threads = [
        *workers,
        dispatcher.planning,
        dispatcher.waking,
        *delivering,
        outbox.thread,
        Housekeeping(node).thread,
        lock_renewal,
    ]

    on_termination(lambda: stop_requests.put(None))
    gc.freeze()  # or every full collection would walk all that was imported
    for thread in threads:
        thread.start()
    receiver.start()
    threading.Thread(target=http.run, args=([http_socket],), name="http", daemon=True).start()
    _announce(settings)

    fatal = stop_requests.get()
    log.info("Stopping.")
    deadline_s = monotonic() + SHUTDOWN_S
    http.should_exit = True
    for thread in threads:
        thread.stop()
    receiver.stop(RECEIVING_GRACE_S)
    for thread in threads:
        thread.join(max(deadline_s - monotonic(), 0))
    outbox.empty()
    if fatal:
        print(fatal, file=sys.stderr, flush=True)
    # pynetdicom's threads would wait on a hung peer, and all that matters is in the database.
    os._exit(1 if fatal else 0)


def _renew_ownership(ownership: Ownership, on_loss: Callable[[CinesrError], None]) -> float:
    try:
        ownership.renew()
    except OwnershipError as error:  # another service started while the database was away
        on_loss(error)
    return IDLE_S


def _announce(settings: Settings) -> None:
    log.info(
        "Listening as %s on %s:%d%s; the console is at http://%s:%d/ and the data in %s.",
        *(settings.ae_title, settings.host, settings.port, " (TLS)" if settings.tls else ""),
        *(settings.console_host, settings.http_port, settings.data_dir),
    )
    if settings.shadow:
        log.info("Running in shadow: results are made, and none is sent unless a person sends it.")
    elif not settings.all_destinations:
        log.warning("No destination is set, so results are held; add --pacs AE@HOST:PORT.")
