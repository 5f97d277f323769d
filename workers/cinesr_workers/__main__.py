"""A worker that `cinesr serve` has started. Standard input is a socket to its supervisor."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress

from cinesr.allocator import reuse_freed_memory
from cinesr.errors import CinesrError
from cinesr.node.errors import UnavailableError
from cinesr.node.logs import start_logging
from cinesr.node.settings import Settings


def _exit_with_supervisor(supervisor: socket.socket) -> None:
    with suppress(OSError):
        supervisor.recv(1)
    os.kill(os.getpid(), signal.SIGTERM)


def _send_heartbeats(supervisor: socket.socket) -> None:
    with suppress(OSError):
        while True:
            supervisor.send(b"\0")
            time.sleep(0.5)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    supervisor = socket.socket(fileno=sys.stdin.fileno())
    if not (line := supervisor.makefile("rb").readline()):
        return
    threading.Thread(target=_exit_with_supervisor, args=[supervisor], daemon=True).start()
    settings = Settings.model_validate_json(line)
    start_logging(settings)
    reuse_freed_memory()
    from cinesr_workers.worker import Worker  # torch takes seconds, in which the service may die

    try:
        worker = Worker(settings, index=int(sys.argv[1]))
    except UnavailableError as error:
        sys.exit(str(error))
    except CinesrError as error:  # starting again would not help
        supervisor.sendall(str(error).encode())
        sys.exit(1)
    threading.Thread(target=_send_heartbeats, args=[supervisor], daemon=True).start()
    worker.run()


if __name__ == "__main__":
    main()
