"""Has the PACS send series to the running node, by C-MOVE."""

from collections.abc import Callable
from time import monotonic, sleep

from cinesr.node import Node, fetch_requests
from cinesr.node.fetch_requests import SeriesInventory
from cinesr_service.fetch.pacs import Pacs, RetrievalError
from cinesr_service.fetch.query import ListedSeries

ARRIVAL_S = 5  # for the next image, from a PACS that answers before it has sent


class NodeTarget:
    """Retrieves series into the running node."""

    where = "in the node"

    def __init__(self, node: Node, pacs: Pacs) -> None:
        self._node, self._pacs = node, pacs

    def has(self, series: ListedSeries) -> bool:
        inventory, images = self._inventory(series), max(series.images, 1)
        return inventory.kept >= images or (
            inventory.delivered and (inventory.purged or inventory.received >= images)
        )

    def retrieve(self, series: ListedSeries, on_progress: Callable[[int], None]) -> None:
        """Asks for a C-MOVE, and waits until the node has the series.

        The PACS's word is not enough: it may know the AE title at another address.
        """
        fetch_requests.record_request(self._node, series.uid)
        try:
            self._pacs.move(series.identifier(), on_progress)
        except RetrievalError as error:
            on_progress(kept := self._inventory(series).kept)
            raise error if kept else RetrievalError(f"{error}; {self._advice()}") from None
        received, deadline_s = 0, monotonic() + ARRIVAL_S
        while (now := self._inventory(series).received) < max(series.images, 1):
            if now > received:
                received, deadline_s = now, monotonic() + ARRIVAL_S
            on_progress(received)
            if monotonic() > deadline_s:
                cause = "the PACS sent no more" if received else self._advice()
                raise RetrievalError(cause)
            sleep(0.1)
        on_progress(now)

    def _inventory(self, series: ListedSeries) -> SeriesInventory:
        return fetch_requests.series_inventory(self._node, series.study.uid, series.uid)

    def _advice(self) -> str:
        settings = self._node.settings
        return (
            f"check that the PACS has {settings.ae_title} at this node's address and port, "
            "and is in allowed_senders"
        )
