"""Images a second into the node and into Orthanc, both syncing to disk, from 1 and 8 senders.

python -m benchmarks.receiving

`benchmarks.bare_scp` shows the cost of pynetdicom's reactor. A profile of the node follows.
"""

import itertools
import os
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from benchmarks.rig import report
from benchmarks.studies import copy_study, parser
from cinesr.node import open_node
from cinesr.node.ingest.associations import AssociationLog
from cinesr.node.ingest.intake import Intake
from cinesr.node.settings import Settings
from cinesr.node.spool import Spool
from cinesr_service.dispatcher import Dispatcher
from cinesr_service.main import SWITCH_INTERVAL_S
from cinesr_service.scp import latest_image, storage
from cinesr_service.scp.quiet_period import QuietTimer
from tests.support.peers import NodeProcess, Orthanc, Server, dcmtk, free_port
from tests.support.peers.process import listens


class BareReactor(Server):
    ae_title = "BARE"

    def __init__(self, folder, *, syncing):
        super().__init__(folder)
        self.port, self._target = free_port(), [folder] if syncing else []

    def command(self):
        return [sys.executable, Path(__file__).with_name("bare_scp.py"), self.port, *self._target]

    def is_ready(self):
        return listens(self.port)


def images_a_second(peer, slices, senders):
    shares = [list(itertools.chain(*slices[n::senders])) for n in range(senders)]
    os.sync()  # or the first peer would share the disk with the writing of the study
    started_s = time.perf_counter()
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(lambda files: dcmtk.storescu(peer, *files, options=["--required"]), shares))
    return sum(map(len, shares)) / (time.perf_counter() - started_s)


class Profile:
    """The node's receiver and planner in this process, with a stopwatch on each of their steps."""

    ae_title = "CINESR"

    def __init__(self, folder):
        self.port = free_port()
        node = open_node(Settings(data_dir=folder, port=self.port), create=True)
        intake, silence = Intake(node), QuietTimer(node.settings)
        notes = AssociationLog(node)
        self._planning = planning = Dispatcher(node, silence, notes, lambda: None).planning
        self._laps, self._within = [], threading.local()
        self._time(storage.Receiver, "_on_store", "the rest of ours")
        self._time(latest_image, "read_header", "parsing the header")
        self._time(Spool, "write", "writing the file")
        self._time(os, "fsync", "fsync")
        self._time(Intake, "_group_commit", "the database")
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        storage.Receiver(node, intake, silence, notes, planning.wake, lambda _: (0, None)).start()
        planning.start()

    def _time(self, owner, name, step):
        """Notes what a sender waits for. A step within another is taken from the outer one."""
        function = getattr(owner, name)

        def timed(*arguments):
            if threading.current_thread() is self._planning:
                return function(*arguments)
            outer, self._within.step = getattr(self._within, "step", None), step
            wall_s, cpu_s = time.perf_counter(), time.thread_time()
            try:
                return function(*arguments)
            finally:
                wall_s, cpu_s = time.perf_counter() - wall_s, time.thread_time() - cpu_s
                self._laps += (step, wall_s, cpu_s), (outer, -wall_s, -cpu_s)
                self._within.step = outer

        setattr(owner, name, timed)

    def report(self, slices, senders):
        planner = time.pthread_getcpuclockid(self._planning.ident)
        self._laps, wall, cpu = [], Counter(), Counter()
        before_s = time.process_time(), time.clock_gettime(planner)
        all_ms = 1000 / images_a_second(self, slices, senders)
        each = 1000 / sum(map(len, slices))
        cpu_ms = (time.process_time() - before_s[0]) * each
        planner_ms = (time.clock_gettime(planner) - before_s[1]) * each
        for step, wall_s, cpu_s in filter(lambda lap: lap[0], self._laps):
            wall[step] += wall_s * each
            cpu[step] += cpu_s * each
        cpu["planning"] = planner_ms
        wall["pynetdicom's code"] = cpu["pynetdicom's code"] = cpu_ms - cpu.total()
        wall["its sleeps, and the sender"] = all_ms - wall.total()
        if senders == 1:  # more would overlap
            report("Time of an image, 1 sender", {**wall, "in all": all_ms}, "ms")
        report(f"Processor time of an image, {senders} at once", {**cpu, "in all": cpu_ms}, "ms")

    def close(self):
        self._planning.stop()
        self._planning.join()


def main():
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=3, help="the median is reported")
    arguments = options.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="cinesr-benchmark-") as folder,
        NodeProcess(Path(folder, "node"), "--workers", 0, ready="/healthz") as node,
        Orthanc(Path(folder, "orthanc"), SyncStorageArea=True, DicomThreadsCount=8) as orthanc,
        BareReactor(Path(folder, "dropping"), syncing=False) as dropping,
        BareReactor(Path(folder, "syncing"), syncing=True) as syncing,
    ):
        peers = {
            "cinesr": node,
            "Orthanc": orthanc,
            "pynetdicom, storing nothing": dropping,
            "pynetdicom, only syncing a file": syncing,
        }
        for senders in (1, 8):
            rates = {name: [] for name in peers}
            for run in range(arguments.runs):
                slices = copy_study(arguments.study, Path(folder, f"{senders}-{run}"), times=2)
                for name, peer in peers.items():
                    rates[name].append(images_a_second(peer, slices, senders))
            medians = {name: statistics.median(rates[name]) for name in peers}
            report(f"{senders} at once", medians, "images/s")
            print(f"  cinesr over Orthanc: {medians['cinesr'] / medians['Orthanc']:.2f}")
        with closing(Profile(Path(folder, "profile"))) as profile:
            for senders in (1, 8):
                slices = copy_study(arguments.study, Path(folder, f"profile-{senders}"), times=2)
                profile.report(slices, senders)


if __name__ == "__main__":
    main()
