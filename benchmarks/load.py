"""Many senders, many series, and a long history: nothing may be lost, grow or slow down.

python -m benchmarks.load [--shared]
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
from sqlalchemy import insert, select, text

from cinesr.node.db.tables import Delivery, Event, Identifiers, Job, Receipt, Study
from cinesr.node.monitoring import health
from cinesr.phantom import Phantom
from tests.support.peers import Postgres, Redis, StoreScp, wait_until
from tests.support.service_fixture import ServiceFixture

FLAT = 1.25  # the last tenth of the series over the second, the first being the warm-up


def come_to_rest(site):
    wait_until(lambda: not any(health.backlog(site.node).jobs.values()), "delivery", timeout=900)


def at_once(site, pacs, senders):
    studies = [
        Phantom(2, 10, (64, 64), seed=n).write(site.folder / f"s{n}") for n in range(senders)
    ]
    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(lambda files: site.send(*files), studies))
    come_to_rest(site)
    sent, stored = sum(map(len, studies)), len(pacs.files())
    print(f"{senders} senders at once: {stored} of {sent} images delivered")
    return stored == sent


def in_a_row(site, pacs, series):
    service = psutil.Process(site.process.pid)
    processes, before, rows = [service, *service.children()], len(pacs.files()), []
    print(f"\n{series} series in a row, by tenths; a pair is the service and its worker")
    for tenth in range(10):
        seeds = range(1000 + tenth * series // 10, 1000 + (tenth + 1) * series // 10)
        studies = [Phantom(1, 4, (32, 32), seed=n).write(site.folder / "row") for n in seeds]
        started_s, cpu_s = time.perf_counter(), sum(sum(p.cpu_times()[:2]) for p in processes)
        for files in studies:
            site.send(*files)
        come_to_rest(site)
        cpu_s = sum(sum(p.cpu_times()[:2]) for p in processes) - cpu_s
        row = {
            "ms a series": [round(1000 * (time.perf_counter() - started_s) / len(seeds))],
            "CPU ms a series": [round(1000 * cpu_s / len(seeds))],
            "MB": [p.memory_info().rss // 10**6 for p in processes],
            "handles": [p.num_fds() for p in processes],
            "threads": [p.num_threads() for p in processes],
        }
        rows.append(row)
        print("  " + "; ".join(f"{name} {'+'.join(map(str, row[name]))}" for name in row))
    stored = len(pacs.files()) - before
    grown = [name for name in row if sum(row[name]) > FLAT * sum(rows[1][name])]
    print(
        f"  {stored} of {4 * series} images delivered; grown by over a quarter: {grown or 'none'}"
    )
    return stored == 4 * series and not grown


def add_history(site, jobs):
    """Finished jobs as retention leaves them, one in fifty still with its identifiers."""
    with site.node.database.write() as transaction:
        connection, first_at = transaction.connection(), transaction.now - 300 * jobs
        studies = [
            {"study_instance_uid": f"2.25.1{n // 9}", "created_at": first_at + 300 * n}
            for n in range(0, jobs, 9)
        ]
        connection.execute(insert(Study), studies)
        study_ids, rows = connection.scalars(select(Study.id).order_by(Study.id)).all(), []
        for n in range(jobs):
            at, kept = first_at + 300 * n, n >= jobs - jobs // 50
            row = dict.fromkeys(["created_at", "updated_at", "opened_at", "last_image_at"], at)
            row |= {"study_id": study_ids[n // 9]}
            row |= {"series_instance_uid": f"2.25.{n}", "study_instance_uid": f"2.25.1{n // 9}"}
            row |= {"state": "delivered", "reason": "Delivered to pacs.", "finished_uptime_s": 0}
            rows.append(
                row | {"quiet": True, "planned": True, "sendable": kept, "purged": not kept}
            )
        connection.execute(insert(Job), rows)
        ids = connection.scalars(select(Job.id).order_by(Job.id)).all()
        identifiers = [
            {"job_id": n, "patient_name": "", "patient_id": f"ID{n}", "accession_number": f"ID{n}"}
            | {"searchable": f"id{n} id{n}"}
            for n in ids[jobs - jobs // 50 :]
        ]
        connection.execute(insert(Identifiers), identifiers)
        delivered = [{"job_id": n, "destination": "pacs", "state": "delivered"} for n in ids]
        connection.execute(insert(Delivery), delivered)
        receipt = dict.fromkeys(["sop_class_uid", "series_instance_uid", "digest"], "0" * 40)
        receipt |= {"destination": "pacs", "generation": 0, "task_id": 0, "owed": False}
        for k in range(4):
            events = [{"job_id": n, "at": 0, "state": "sending", "reason": "Sending."} for n in ids]
            connection.execute(insert(Event), events)
            receipts = [receipt | {"job_id": n, "sop_instance_uid": f"2.25.{n}.{k}"} for n in ids]
            connection.execute(insert(Receipt), receipts)
        if not site.node.database.file:
            connection.execute(text("ANALYZE"))  # as autovacuum would have by now


def with_history(empty, full, jobs):
    add_history(full, jobs)

    def compare(name, action, runs):
        seconds = {empty: [], full: []}
        for run in range(runs):
            for site in seconds:  # in turns, so that both meet the same noise
                started_s = time.perf_counter()
                action(site, run)
                seconds[site].append(time.perf_counter() - started_s)
        none, many = (1000 * statistics.median(times) for times in seconds.values())
        print(f"  {name:<42}{none:8.1f} ms{many:8.1f} ms{many / none:6.2f} x")
        return many <= 2 * none

    print(f"\nWith no finished jobs and with {jobs:,} (medians)")
    paths = ["/metrics", "/api/jobs", "/api/jobs?state=held", "/api/jobs?search=A&state=delivered"]
    paths += ["/api/jobs?until=2001-01-01"]
    fast = [compare(p, lambda site, _, p=p: site.get(p).raise_for_status(), 41) for p in paths]
    studies = [Phantom(2, 20, (64, 64), seed=n).write(empty.folder / "sent") for n in range(9)]
    return all([*fast, compare("receiving 40 images", lambda s, n: s.send(*studies[n]), 9)])


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--shared", action="store_true", help="on PostgreSQL and Redis")
    options.add_argument("--senders", type=int, default=20)
    options.add_argument("--series", type=int, default=1000)
    options.add_argument("--history", type=int, default=100_000)
    arguments = options.parse_args()
    with ExitStack() as stack:
        start = stack.enter_context
        folder = Path(start(tempfile.TemporaryDirectory(prefix="cinesr-load-")))
        pacs = start(StoreScp(folder / "pacs"))
        servers = arguments.shared and (start(Postgres()), start(Redis(folder / "redis")))

        def site(name, **options):
            if servers:
                options |= {"database_url": servers[0].new_database(), "broker_url": servers[1].url}
            return ServiceFixture(folder / name, pacs=pacs.address, **options)

        with site("busy", workers=1) as busy:
            passed = [
                at_once(busy, pacs, arguments.senders),
                in_a_row(busy, pacs, arguments.series),
            ]
        with site("empty", computing=False) as empty, site("full", computing=False) as full:
            passed.append(with_history(empty, full, arguments.history))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
