"""A background duty that outlives any fault."""

import logging
import threading
from collections.abc import Callable

from cinesr.errors import CinesrError

log = logging.getLogger("cinesr.service")
IDLE_S = 1.0  # how soon a thread notices what another process did, such as `cinesr jobs retry`


class PeriodicThread(threading.Thread):
    """A thread that calls `step`, which returns the seconds to rest unless woken, until stopped."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        super().__init__(name=name, daemon=True)
        self._step = step
        self._woken = threading.Event()
        self.stopping = False

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def run(self) -> None:
        error_message = ""
        while not self.stopping:
            self._woken.clear()
            try:
                rest_s, error_message = self._step(), ""
            except Exception as error:
                rest_s, earlier, error_message = IDLE_S, error_message, repr(error)
                if error_message != earlier and isinstance(error, CinesrError):
                    log.warning("The %s waits: %s", self.name, error)
                elif error_message != earlier:
                    log.exception("The %s met a fault, and goes on.", self.name)
            if not self.stopping:
                self._woken.wait(rest_s)
