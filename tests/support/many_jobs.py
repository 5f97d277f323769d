"""Fills a node's database with the rows of many old studies, each of one job."""

import time
from collections import defaultdict
from contextlib import closing

from sqlalchemy import func, insert, select

from cinesr.dicom.derived.provenance import Provenance
from cinesr.node import open_node
from cinesr.node.db.tables import Delivery, Hold, Identifiers, Job, Receipt, Stack, Study
from cinesr.node.settings import Settings

HOUR_S = 3600
_REASONS = {
    "delivered": "Delivered to pacs.",
    "skipped": "This is a long-axis cine.",
    "held": "Slice 4 has 19 of its 20 phases.",
    "failed": "pacs: It refused the images (0xA900).",
}
_PROVENANCE = Provenance("0.2.0", "0" * 64, 2).to_json()


def add_old_jobs(data_dir, count, *, kept=None, receipts=1):
    """Job `n` of them arrived `n` hours ago, and has the accession number OLD-`n`.

    Only the newest `kept` are within retention. Each that was delivered has that many `receipts`.
    """
    now, rows = time.time(), defaultdict(list)
    with (
        closing(open_node(Settings(data_dir=data_dir), create=True)) as node,
        node.database.write() as transaction,
    ):
        first = transaction.scalar(select(func.max(Job.id))) or 0
        for n in range(count, 0, -1):
            purged = kept is not None and n > kept
            for table, row in _rows(first + count + 1 - n, n, now - n * HOUR_S, purged, receipts):
                rows[table].append(
                    {name: row[name] for name in row.keys() & table.__table__.c.keys()}
                )
        for table in (Study, Stack, Job, Identifiers, Hold, Delivery, Receipt):
            if rows[table]:
                transaction.connection().execute(insert(table), rows[table])


def _rows(key, n, at, purged, receipts):
    state = {3: "held", 6: "failed"}.get(n, "skipped" if n % 4 == 0 else "delivered")
    delivered = state == "delivered"
    row = {
        **dict.fromkeys(["id", "study_id", "job_id"], key),
        **dict.fromkeys(["created_at", "updated_at", "opened_at", "last_image_at"], at),
        **dict.fromkeys(["slices", "slices_done"], 11 * delivered),
        "stack_id": key if delivered else None,
        "state": state,
        "reason": _REASONS[state],
        "series_instance_uid": f"2.25.1{n}",
        "study_instance_uid": f"2.25.2{n}",
        "series_number": 5,
        "patient_name": f"Phantom^N{n}N",
        "patient_id": f"PHANTOM-OLD-{n}",
        "accession_number": f"OLD-{n}",
        "searchable": f"phantom-old-{n} phantom^n{n}n old-{n}",
        "study_date": time.strftime("%Y%m%d", time.localtime(at)),
        "scanner": "cinesr Phantom",
        "description": "" if purged else "4CH cine" if state == "skipped" else "SAx cine",
        "calling_ae": "SCANNER",
        "provenance": _PROVENANCE * delivered,
        "images": 220,
        "quiet": True,
        "planned": True,
        "purged": purged,
        "destination": "pacs",
    }
    yield Study, row
    yield Job, row
    if not purged:
        yield Identifiers, row
    if state == "skipped":
        hold = {"kind": "not_chosen", "detail": row["reason"], "placed_at": at}
        yield Hold, {"study_id": key, "job_id": key} | hold
    if delivered:
        yield Stack, row | {"view": "short-axis"}
        yield Delivery, row
        for image in range(receipts):
            sent = {"series_instance_uid": f"2.25.3{n}", "sop_instance_uid": f"2.25.4{n}.{image}"}
            sent |= {"sop_class_uid": "1.2.840.10008.5.1.4.1.1.4", "digest": "", "generation": 0}
            yield Receipt, row | sent | {"task_id": 0, "owed": False, "stored_at": at}
