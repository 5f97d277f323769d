"""Removes the stale copies of purged identifiers from an SQLite file.

`secure_delete` overwrites a deleted row, but not the copies that were left in the unused part of a
page when the row or its index entry moved to another. VACUUM would rewrite every receipt as well.
"""

from cinesr.node.db.engine import Database
from cinesr.node.db.tables import Base

IDENTIFIERS = {"patient_id", "patient_name", "accession_number"}


def scrub(database: Database) -> None:
    """Rewrite each table that holds identifiers, and its indexes, on pages that were zeroed."""
    if not database.file:
        return
    names = [
        name for name, table in Base.metadata.tables.items() if IDENTIFIERS & {*table.c.keys()}
    ]
    with database.write() as transaction:
        execute = transaction.connection().exec_driver_sql
        for name in names:
            execute(f"CREATE TEMP TABLE scrubbed AS SELECT * FROM {name}")
            execute(f"DELETE FROM {name}")
            execute(f"INSERT INTO {name} SELECT * FROM scrubbed")
            execute("DROP TABLE scrubbed")
