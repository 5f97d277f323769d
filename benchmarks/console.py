"""The console's speed: the list and a search in a full database, and the player's first frame.

python -m benchmarks.console [--jobs 100000] [--only list|player]
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import requests

from cinesr.phantom import Phantom
from tests.support.many_jobs import add_old_jobs
from tests.support.peers import NodeProcess
from tests.support.peers.browser import chromium
from tests.support.synchronous_node import SynchronousNode

FEW, KEPT, RECEIPTS, ROUNDS = 100, 2000, 4, 25
MOST_TIMES, MOST_FIRST_FRAME_S = 2, 0.3
# Each finds as many studies, up to a page, in either database.
REQUESTS = {
    "the list": "",
    "the list, held only": "state=held",
    "the list, delivered only": "state=delivered",
    "part of a name, a full page": "search=HANTO",
    "a name, one study": "search=phantom,+N77N",
    "no match": "search=nobody",
    "a study UID": "search=2.25.277",
    "an SR series UID": "search=2.25.377",
    "an unknown UID": "search=2.25.9",
}
# Resolves with the seconds from choosing a slice until it is drawn.
CHOOSE = """number => new Promise(resolve => {
  const caption = document.querySelector(".caption"), start = performance.now();
  const check = () => caption.textContent.startsWith(`Slice ${number} `)
    ? resolve((performance.now() - start) / 1000) : requestAnimationFrame(check);
  document.querySelector(`[data-number="${number}"]`).click();
  requestAnimationFrame(check);
})"""


def serving(folder):
    return NodeProcess(folder, "--workers", "0", ready="/healthz")


def time_lists(scratch, jobs):
    with ExitStack() as stack:
        nodes = []
        for count in (FEW, jobs):
            node = serving(scratch / str(count))
            add_old_jobs(node.data_dir, count, kept=KEPT, receipts=RECEIPTS)
            nodes.append(stack.enter_context(node))
        session = stack.enter_context(requests.Session())
        print(f"Median of {ROUNDS}, in ms, with {FEW} and with {jobs:,} jobs ({KEPT:,} identified)")
        ratios = []
        for name, query in REQUESTS.items():
            for path in ("/", "/api/studies"):
                rounds = [
                    [timed(session, n.url + path, query) for n in nodes] for _ in range(ROUNDS)
                ]
                few, many = map(median, zip(*rounds, strict=True))
                ratios.append(many / few)
                print(
                    f"{name:32}{path:14}{1000 * few:7.1f}{1000 * many:7.1f}{many / few:6.2f} times"
                )
    print(f"At most {max(ratios):.2f} times; the target is {MOST_TIMES}.")
    return max(ratios) <= MOST_TIMES


def timed(session, url, query):
    start = time.perf_counter()
    session.get(f"{url}?{query}").raise_for_status()
    return time.perf_counter() - start


def time_player(scratch):
    """Eleven slices of 20 phases, 256 to 512 pixels. The network's speed is no part of it."""
    node = serving(scratch / "player")
    sync_node = SynchronousNode(data_dir=node.data_dir)
    sync_node.run(Phantom(11, 20, (256, 256)).datasets())
    sync_node.node.close()
    with node, chromium() as browser:
        page = browser.new_page(viewport={"width": 1366, "height": 650})
        fresh, again = [], []
        for _ in range(3):
            page.goto(f"{node.url}/studies/1")
            page.locator(".caption").get_by_text("Slice 6").wait_for()
            # None of these is next to one that was shown, so none has been fetched ahead.
            for times in fresh, again:
                for number in (1, 11, 3, 9):
                    page.wait_for_timeout(1500)
                    times.append(page.evaluate(CHOOSE, number))
    for name, times in ("A new slice", fresh), ("A slice seen before", again):
        print(f"{name} shows after {median(times):.3f} s (median), and {max(times):.3f} s at most.")
    return max(fresh) <= MOST_FIRST_FRAME_S


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--jobs", type=int, default=100_000)
    options.add_argument("--only", choices=["list", "player"])
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = [
            arguments.only == "player" or time_lists(Path(scratch), arguments.jobs),
            arguments.only == "list" or time_player(Path(scratch)),
        ]
    raise SystemExit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()
