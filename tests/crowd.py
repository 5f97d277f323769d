"""Fills a node's database with the rows of many old jobs."""

import time
from contextlib import closing

from sqlalchemy import func, insert, select

from cinesr.node import open_node
from cinesr.node.db.tables import Identifiers, Job, Study
from cinesr.node.settings import Settings

HOUR_S = 3600
_REASONS = {
    "delivered": "Delivered to pacs.",
    "skipped": "This is a long-axis cine.",
    "held": "Slice 4 has 19 of its 20 phases.",
    "failed": "pacs: It refused the images (0xA900).",
}


def add_old_jobs(data_dir, count):
    """Job `n` of them arrived `n` hours ago, and has the accession number OLD-`n`."""
    now, rows = time.time(), []
    for n in range(count, 0, -1):
        state = {3: "held", 6: "failed"}.get(n, "skipped" if n % 4 == 0 else "delivered")
        times = dict.fromkeys(
            ["created_at", "updated_at", "opened_at", "last_image_at"], now - n * HOUR_S
        )
        rows.append(
            {
                "id": count + 1 - n,
                "state": state,
                "reason": _REASONS[state],
                "series_instance_uid": f"2.25.1{n}",
                "study_instance_uid": f"2.25.2{n}",
                "patient_name": f"Phantom^{n}",
                "patient_id": f"PHANTOM-OLD-{n}",
                "accession_number": f"OLD-{n}",
                "searchable": f"phantom-old-{n} phantom^{n} old-{n}",
                "description": "4CH cine" if state == "skipped" else "SAx cine",
                "calling_ae": "SCANNER",
                "images": 220,
                "quiet": True,
                "planned": True,
                **times,
            }
        )
    with (
        closing(open_node(Settings(data_dir=data_dir), create=True)) as node,
        node.database.write() as transaction,
    ):
        first = transaction.scalar(select(func.max(Job.id))) or 0
        for row in rows:
            row["id"] = row["study_id"] = row["job_id"] = first + row["id"]
        for table in (Study, Job, Identifiers):
            columns = table.__table__.c.keys()
            own = [{name: row[name] for name in columns if name in row} for row in rows]
            transaction.execute(insert(table), own)
