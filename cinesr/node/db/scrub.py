"""Removes the stale copies of purged identifiers from an SQLite file.

`secure_delete` overwrites a deleted row, but not the copies that were left in the unused part of a
page when the row or its index entry moved to another. VACUUM would rewrite every receipt as well.
"""

from cinesr.node.db.engine import Database


def scrub(database: Database) -> None:
    """Rewrites the table of identifiers, and its indexes, on pages that were zeroed."""
    if database.file:
        with database.write() as transaction:
            execute = transaction.connection().exec_driver_sql
            execute("CREATE TEMP TABLE scrubbed AS SELECT * FROM identifiers")
            execute("DELETE FROM identifiers")
            execute("INSERT INTO identifiers SELECT * FROM scrubbed")
            execute("DROP TABLE scrubbed")
