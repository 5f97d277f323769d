"""Makes `data.tar.xz`: a data folder on SQLite and one on PostgreSQL, as release 0.1.0 wrote them.

It holds only phantoms. Run it in a checkout of that release (9b4cea6), with that release installed:

    PYTHONPATH=. python /path/to/make.py /path/to/data.tar.xz
"""

# The modules are those of release 0.1.0, which the import sorter cannot find here.
# isort: skip_file

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from cinesr.dicom.instance import to_bytes
from cinesr.dicom.reading import read_header
from cinesr.node import control, deliveries, intake
from tests.dicom.variants import enhanced, private
from tests.node.desk import Desk, series
from tests.peers import Postgres


def fill(desk, folder):
    jobs = {}

    def receive(name, images, **options):
        desk.receive(images, **options)
        jobs[name] = len(desk.jobs())
        return jobs[name]

    def philips(images, slices):
        private(images, 0x20011017, "Philips Imaging DD 001", "SL", 4)
        return private(images, 0x20011018, "Philips Imaging DD 001", "SL", slices)

    receive("purged", series(seed=1))
    desk.run()
    desk.let_days_pass(8)
    receive("delivered", series(seed=2))
    receive("enhanced", [enhanced(series(seed=3))])
    promised = philips(series(seed=4, CardiacNumberOfImages=None), slices=3)
    control.release(desk.node, receive("released", promised), "Ann")
    for n in range(3):
        receive(f"slice {n}", series(slices=3, seed=5, series_number=n + 1)[4 * n :][:4])
    receive("withdrawn", series(seed=6))
    desk.run()
    control.withdraw(desk.node, jobs["withdrawn"], "Ann")

    receive("half sent", series(seed=7))
    desk.compute()
    attempt = deliveries.next_attempt(desk.node, "pacs")
    desk.deliver_slice(attempt, deliveries.owed_slices(desk.node, attempt)[0][0])
    receive("undelivered", series(seed=8))
    receive("incomplete", series(seed=9)[1:])
    (folder / "missing.dcm").write_bytes(to_bytes(series(seed=9)[0]))
    receive("promised", philips(series(seed=10), slices=3))
    receive("wrong patient", series(seed=11))
    receive("right patient", series(seed=11, PatientID="RIGHT"))
    desk.receive(series(seed=11, PatientID="RIGHT", PatientName="Right^Name"))
    receive("broke off", series(seed=12), released=False)
    desk.compute()
    control.cancel(desk.node, receive("cancelled", series(seed=13)), "Ann")
    receive("skipped", series(seed=14, SeriesDescription="4CH"))
    receive("unsharpened", series(seed=15))

    # Killed while images pour in: three with a row but no rename, and four with neither.
    intake.TRUST_S = 3600
    desk.node.spool.rename = lambda *_: None
    for number, content in enumerate(map(to_bytes, series(seed=16))):
        desk.intake.admit(read_header(content), content, "SCANNER")
        if number == 3:
            desk.intake.flush()
    jobs["arriving"] = len(desk.jobs())
    facts = {
        "jobs": jobs,
        "states": {job.id: [job.state, job.patient_id, job.images] for job in desk.jobs()},
        "sent": [[one.sop_instance_uid, one.digest] for _, one in desk.sent],
    }
    (folder / "facts.json").write_text(json.dumps(facts, indent=1))
    desk.node.close()
    shutil.rmtree(folder / "data/outbox")


def anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        for name, url in ("sqlite", None), ("postgresql", postgres.new_database()):
            folder = Path(scratch, name)
            fill(Desk(data_dir=folder / "data", database_url=url), folder)
        dump = ["pg_dump", "--inserts", "--no-owner", url.replace("+psycopg", "")]
        lines = subprocess.run(dump, check=True, capture_output=True, text=True).stdout.splitlines()
        statements = (line for line in lines if not line.startswith(("\\", "--", "SET ")))
        (folder / "dump.sql").write_text("\n".join(statements))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(scratch, ".", filter=anonymous)
