"""The demo's steps, as the user reads them."""

import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from cinesr.dicom.io.instance import silence_pydicom
from cinesr.errors import CinesrError
from cinesr.folders import read_folder
from cinesr.node import Node, open_node
from cinesr.node.jobs import queries
from cinesr.node.jobs.states import JobState
from cinesr.node.monitoring import health
from cinesr.node.settings import Settings
from cinesr.node.settings.loading import clear_environment_settings
from cinesr.node.tasks.slice_files import view_slice
from cinesr.offline.catalogue import Series
from cinesr.phantom import Phantom
from cinesr.preview import write_preview
from cinesr_cli.demo import stand_ins

PHANTOM = Phantom(slices=5, phases=20, matrix=(256, 256), acquired=(96, 128))
_MARKER_FILE = ".cinesr-demo"
_STALL_TIMEOUT_S = 600  # with no sign of progress


def run_demo(source: Path | None, out: Path, stay: bool) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the node is stopped too
    silence_pydicom()
    clear_environment_settings()  # a site's own database and PACS must never get the demo's images
    _clear(out, source)
    if source is None:
        print("Scanning a beating phantom.", flush=True)
        PHANTOM.write(out / "phantom")
    found = _cines(source or out / "phantom")
    port, http_port, pacs_port = stand_ins.free_ports(3)
    flags = {"port": port, "http_port": http_port, "pacs": f"PACS@{stand_ins.LOOPBACK}:{pacs_port}"}
    flags["data_dir"] = out / "node"
    settings = Settings.model_validate(flags)
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]

    print("Starting a node and a stand-in PACS.", flush=True)
    with (
        stand_ins.pacs(out / "pacs", pacs_port),
        _serve(settings, arguments, out / "node.log") as process,
        closing(open_node(settings)) as node,
    ):
        print(f"Sending {sum(len(each.contents) for each in found)} images over DICOM.", flush=True)
        start = time.monotonic()
        for series in found:
            files = [file for file in series.contents.values() if isinstance(file, Path)]
            stand_ins.send_series(files, settings.ae_title, port)
        _wait(process, out / "node.log", lambda: _work_left(node))
        seconds = time.monotonic() - start
        job_id = _report(node, out / "before-after.gif")
        print(f"\nThe round trip took {seconds:.1f} s.")
        print(f"  The SR series, as the PACS stored it:  {out / 'pacs'}")
        print(f"  A before/after animation:              {out / 'before-after.gif'}")
        if stay:
            print(f"  The cine player:                       {_url(settings)}/jobs/{job_id}")
            with suppress(EOFError, KeyboardInterrupt):
                input("\nPress Enter to stop the node. ")
    command = shlex.join([_program(), "serve", "--data-dir", str(out / "node")])
    print(f"\nFor the cine player, run `{command}`")
    print(f"and open {_url(Settings())}/jobs/{job_id}")


def _cines(folder: Path) -> list[Series]:
    series = read_folder(folder).series
    if not any(each.is_ready for each in series):
        raise CinesrError(f"{folder} has no whole short-axis cine; `cinesr inspect` says why.")
    return [each for each in series if each.plan.slices]


def _clear(out: Path, source: Path | None) -> None:
    """Removes an earlier demo's files, and never anybody else's."""
    if source and source.resolve().is_relative_to(out.resolve()):
        raise CinesrError(f"The demo empties {out}, which holds {source}; choose another --out.")
    try:
        out.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(out.iterdir()) and not (out / _MARKER_FILE).exists():
            raise CinesrError(f"{out} holds other files; choose an empty folder with --out.")
        for name in ("node", "pacs", "phantom"):
            with suppress(FileNotFoundError):
                shutil.rmtree(out / name)
        (out / _MARKER_FILE).touch()
    except OSError as error:
        raise CinesrError(f"Cannot write to {out}: {error.strerror}.") from None


@contextmanager
def _serve(settings: Settings, flags: list[str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    def starting() -> bool:
        with suppress(OSError):
            build_opener(ProxyHandler({})).open(f"{_url(settings)}/readyz", timeout=10).close()
            return False
        return True

    command = [sys.executable, "-m", "cinesr_cli", "serve", *flags]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as node,
    ):
        try:
            _wait(node, log, starting)
            yield node
        finally:
            node.terminate()


def _wait(node: subprocess.Popen[bytes], log: Path, left: Callable[[], object]) -> None:
    """Waits until `left()` is false. Any change in its value counts as progress."""
    before, since = None, time.monotonic()
    while now := left():
        if now != before:
            before, since = now, time.monotonic()
        if node.poll() is not None or time.monotonic() - since > _STALL_TIMEOUT_S:
            last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise CinesrError(f"The node has stopped working; {log} ends with: {last_words}")
        time.sleep(0.1)


def _work_left(node: Node) -> int:
    backlog = health.backlog(node)
    busy = (JobState.RECEIVING, JobState.PROCESSING, JobState.SENDING)
    return backlog.slices_queued + sum(backlog.jobs[state] for state in busy)


def _report(node: Node, preview: Path) -> int:
    """Prints each job's outcome, and animates the middle slice. Returns that slice's job."""
    jobs = queries.list_jobs(node, limit=queries.MAX_PAGE).jobs[::-1]
    for job in jobs:
        print(f"Job {job.id}, {job.images} images: {job.state}. {job.reason}")
    slices = [
        (job.id, slice_.id)
        for job in jobs
        if job.state == JobState.DELIVERED
        for slice_ in queries.show_job(node, job.id).slices
    ]
    if not slices:
        raise CinesrError("No series came back to the PACS.")
    job_id, slice_id = slices[(len(slices) - 1) // 2]
    view = view_slice(node, job_id, slice_id)
    assert view.result
    write_preview(view.grid, view.source, view.result, preview)
    return job_id


def _url(settings: Settings) -> str:
    return f"http://{settings.console_host}:{settings.http_port}"


def _program() -> str:
    """The name by which the user can run this command.

    `make demo` runs the command from an environment that is not on the user's PATH.
    """
    program = str(Path(sysconfig.get_path("scripts"), "cinesr"))
    return "cinesr" if shutil.which("cinesr") == program else program.removeprefix(f"{Path.cwd()}/")
