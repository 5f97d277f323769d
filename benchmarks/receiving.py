"""Images a second into the node and into Orthanc, both syncing to disk, from 1 and 8 senders.

python -m benchmarks.receiving

A pynetdicom SCP that drops every image shows how much of the time is its reactor's.
"""

import itertools
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.rig import report
from benchmarks.studies import copy_study, parser
from tests.peers import Node, Orthanc, Server, dcmtk, free_port
from tests.peers.process import listens

_DROP_EVERYTHING = """
import socket, sys
from pynetdicom import AE, _config, evt
_config.LOG_HANDLER_LEVEL, _config.UNRESTRICTED_STORAGE_SERVICE = "none", True
def no_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
ae = AE()
ae.maximum_pdu_size = 1 << 20
handlers = [(evt.EVT_CONN_OPEN, no_delay), (evt.EVT_C_STORE, lambda event: 0)]
ae.start_server(("127.0.0.1", int(sys.argv[1])), evt_handlers=handlers)
"""


class BareReactor(Server):
    ae_title = "BARE"

    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()

    def command(self):
        return [sys.executable, "-c", _DROP_EVERYTHING, self.port]

    def is_ready(self):
        return listens(self.port)


def images_a_second(peer, slices, senders):
    shares = [list(itertools.chain(*slices[n::senders])) for n in range(senders)]
    started_s = time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(lambda files: dcmtk.storescu(peer, *files, options=["--required"]), shares))
    return sum(map(len, shares)) / (time.perf_counter() - started_s)


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=3, help="the median is reported")
    arguments = options.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="cinesr-benchmark-") as folder,
        Node(Path(folder, "node"), "--workers", 0, ready="/healthz") as node,
        Orthanc(Path(folder, "orthanc"), SyncStorageArea=True, DicomThreadsCount=8) as orthanc,
        BareReactor(Path(folder, "bare")) as bare,
    ):
        peers = {"cinesr": node, "Orthanc": orthanc, "pynetdicom, storing nothing": bare}
        for senders in (1, 8):
            rates = {name: [] for name in peers}
            for run in range(arguments.runs):
                slices = copy_study(arguments.study, Path(folder, f"{senders}-{run}"), times=2)
                for name, peer in peers.items():
                    rates[name].append(images_a_second(peer, slices, senders))
            medians = {name: statistics.median(rates[name]) for name in peers}
            report(f"{senders} at once", medians, "images/s")
            print(f"  cinesr over Orthanc: {medians['cinesr'] / medians['Orthanc']:.2f}")


if __name__ == "__main__":
    main()
