"""Fixtures for the real peers. A missing one skips its tests, except in CI, where it fails them."""

import os
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from cinesr.phantom import Phantom
from tests.support import peers

# The same cases on every run, and no verdict that depends on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Shares the cores among parallel test processes, which inherit this environment."""
    if processes := config.getoption("numprocesses", None):
        os.environ.setdefault("OMP_NUM_THREADS", str(max(os.cpu_count() // processes, 1)))


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    if call.excinfo and call.excinfo.errisinstance(peers.MissingPeerError):
        skip = pytest.skip.Exception(str(call.excinfo.value), _use_item_location=True)
        call.excinfo = pytest.ExceptionInfo.from_exception(skip.with_traceback(call.excinfo.tb))
    report = yield
    return report if item.get_closest_marker("cuda") else _forbid_skip_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip_in_ci((yield))


def _forbid_skip_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"In CI only CUDA tests may skip. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def images():
    """The folder of real images."""
    return peers.real_images()


@pytest.fixture
def start():
    """Starts a peer, and ends it with the test: `pacs = start(Orthanc(tmp_path / "pacs"))`."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def orthanc(start, tmp_path):
    return start(peers.Orthanc(tmp_path / "orthanc"))


@pytest.fixture(scope="session")
def postgres():
    """One server for the session; a test that stops it starts it again."""
    with peers.Postgres("-c", "fsync=off") as server:  # only a power cut would need it
        yield server


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_database()


@pytest.fixture
def redis(start, tmp_path):
    return start(peers.Redis(tmp_path / "redis"))


@pytest.fixture
def node(start, tmp_path, orthanc):
    """`cinesr serve` with default settings, sending to `orthanc`. Its worker has two threads."""
    return start(peers.NodeProcess(tmp_path / "node", pacs=orthanc, env={"OMP_NUM_THREADS": "2"}))


@pytest.fixture
def tiny_series(tmp_path):
    """The files of a phantom of 2 slices x 4 phases, 32 x 32, alone in their folder."""
    return Phantom(slices=2, phases=4, matrix=(32, 32)).write(tmp_path / "tiny-series")
