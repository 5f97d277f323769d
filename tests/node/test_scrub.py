import random
import re

from sqlalchemy import delete, insert

from cinesr.node.db.tables import Identifiers
from cinesr_service.housekeeping import Housekeeping
from tests.support.synchronous_node import SynchronousNode, series

SERIES_A_DAY, DAYS_KEPT, DAYS = 220, 7, 40


def test_no_purged_identifier_remains_in_the_database_file(tmp_path):
    """Weeks of arrivals and purges are played on the table alone, and the last purge in full."""

    def in_the_file():
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("cinesr.db*"))
        return set(re.findall(r"Planted-\d{9}", stored.decode("latin-1")))

    def planted():
        return f"Planted-{numbers.randrange(10**9):09}"

    sync_node, numbers, rows = (
        SynchronousNode(data_dir=tmp_path, retention_days=0),
        random.Random(0),
        [],
    )
    housekeeping = Housekeeping(sync_node.node)
    housekeeping._step()
    sync_node.run(series(PatientID=planted()))
    names = "patient_id", "patient_name", "accession_number", "searchable"
    for day in range(1, DAYS + 1):
        job_ids = range(day * SERIES_A_DAY, (day + 1) * SERIES_A_DAY)
        rows += [{"job_id": job_id} | {name: planted() for name in names} for job_id in job_ids]
        rows = rows[-SERIES_A_DAY * DAYS_KEPT :]
        with sync_node.node.database.write() as transaction:
            transaction.execute(insert(Identifiers), rows[-SERIES_A_DAY:])
            old = Identifiers.job_id.between(2, rows[0]["job_id"] - 1)
            transaction.execute(delete(Identifiers).where(old))
    kept = {row[name] for row in rows for name in names}
    assert len(in_the_file() - kept) > 1  # what `secure_delete` alone leaves

    while housekeeping._step() == 0.1:
        pass
    assert sync_node.job().purged
    assert in_the_file() == kept
    sync_node.node.close()
