"""SIGTERM and Ctrl-C, noticed whatever the main thread is doing."""

import os
import signal
import threading
from collections.abc import Callable


def on_termination(action: Callable[[], object]) -> None:
    """Runs `action` in a thread of its own when SIGTERM or SIGINT comes.

    Python's handlers run only in the main thread, and so never while it is blocked and the kernel
    has given the signal to another. The wake-up descriptor is written to in any case.
    """
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    endings = (signal.SIGTERM, signal.SIGINT)
    for number in endings:
        signal.signal(number, lambda *_: None)

    def wait() -> None:
        while os.read(readable, 1)[0] not in endings:
            continue
        action()

    threading.Thread(target=wait, name="signals", daemon=True).start()
