"""A real `cinesr serve` whose slices the test's own process computes, to spare importing torch."""

import functools
import itertools
import json
import threading
from contextlib import suppress

from cinesr.node import open_node
from cinesr.node.errors import UnavailableError
from cinesr.node.jobs import queries
from cinesr.node.settings.loading import load_settings
from cinesr.node.tasks import leases
from tests.support import peers, synchronous_node

QUICK = {"quiet_s": 0.1, "retry_max_s": 0.5, "min_free_mb": 0}
_seeds = itertools.count(1)


@functools.cache
def models():
    from cinesr_workers.tasks import Models

    return Models("default", "cpu")


def new_series(**options):
    """Of a study that no other test has sent."""
    return synchronous_node.series(seed=next(_seeds), **options)


def toml(**settings):
    def value(item):
        if isinstance(item, dict):
            return "{" + ", ".join(f"{key} = {value(v)}" for key, v in item.items()) + "}"
        if isinstance(item, list):
            return "[" + ", ".join(map(value, item)) + "]"
        return json.dumps(item, default=str)

    return "".join(f"{name} = {value(item)}\n" for name, item in settings.items())


class ServiceFixture(peers.NodeProcess):
    def __init__(self, folder, *, workers=0, computing=True, env=None, **settings):
        config, ready = toml(**QUICK | settings), "/readyz" if workers else "/healthz"
        super().__init__(folder, "--workers", workers, config=config, env=env, ready=ready)
        self.computing = computing and not workers
        self._ended, self._sendings = threading.Event(), itertools.count()
        self._computer = threading.Thread(target=self._compute)

    @functools.cached_property
    def node(self):
        return open_node(load_settings(self.folder / "cinesr.toml", data_dir=self.data_dir))

    def __enter__(self):
        self.start()
        if self.computing:
            models()
            self._computer.start()
        return self

    def __exit__(self, *failure):
        self._ended.set()
        if self.computing:
            self._computer.join()
        super().__exit__(*failure)
        if "node" in vars(self):
            self.node.close()

    def save(self, images):
        folder = self.folder / f"sending-{next(self._sendings)}"
        folder.mkdir()
        for number, image in enumerate(images):
            image.save_as(folder / f"{number:03}.dcm", enforce_file_format=True)
        return sorted(folder.iterdir())

    def store(self, images, **options):
        return self.send(*self.save(images), **options)

    def detail(self, images):
        [job] = queries.list_jobs(self.node, search=images[0].SeriesInstanceUID).jobs
        return queries.show_job(self.node, job.id)

    def reach(self, images, state, saying=""):
        """Waits until the job of `images` is in `state`, and returns it."""

        def reached():
            job = self.detail(images).job
            return job if job.state == state and saying in job.reason else None

        try:
            return peers.wait_until(reached, f"{state} ({saying})", timeout=90)
        except TimeoutError as error:
            error.add_note(f"{self.detail(images).job}\n{self.log[-3000:]}")
            raise

    def _compute(self):
        from cinesr_workers.tasks import process

        while not self._ended.wait(0.05):
            with suppress(UnavailableError):
                while lease := leases.claim(self.node, "test"):
                    process(self.node, lease, models(), lambda frames: None)
