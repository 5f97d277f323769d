"""Decodes a worker's next slice while the network has the present one.

The next slice is only foreseen, not claimed, so an idle worker can still take it.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from cinesr.dicom.pixels import DecodedSlice
from cinesr.node import Node
from cinesr.node.tasks import leases
from cinesr.node.tasks.leases import Lease
from cinesr.node.tasks.slice_files import SliceFiles


class Decoder:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._thread = ThreadPoolExecutor(1)
        self._ahead: tuple[SliceFiles, Future[DecodedSlice]] | None = None

    def decode(self, lease: Lease) -> DecodedSlice:
        following = None
        # A slice that crashes a codec must not use up the tries of the one before it.
        if lease.is_first_try:
            with suppress(Exception):  # it would be no fault of this slice
                following = leases.forecast(self._node)
        decoded = self._foreseen(lease.work) or lease.work.decode(self._node.spool)
        if following:
            self._ahead = following, self._thread.submit(following.decode, self._node.spool)
        return decoded

    def _foreseen(self, work: SliceFiles) -> DecodedSlice | None:
        ahead, self._ahead = self._ahead, None
        if ahead and not ahead[1].cancel() and ahead[0] == work:
            with suppress(Exception):  # a fault may have passed; if not, it is met again
                return ahead[1].result()
        return None
