import shutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import text

import cinesr_migrations
from cinesr.node import open_node
from cinesr.node.db.tables import REVISION, Base
from cinesr.node.errors import NewerSchemaError, SchemaError, UnavailableError
from cinesr.node.settings import Settings
from tests.support.peers import free_port
from tests.support.synchronous_node import series


def test_the_migrations_make_exactly_the_tables(sync_node):
    assert ScriptDirectory(cinesr_migrations.__path__[0]).get_current_head() == REVISION
    with sync_node.node.database.read() as transaction:
        context = MigrationContext.configure(transaction.connection(), opts={"compare_type": True})
        assert compare_metadata(context, Base.metadata) == []


def test_a_newer_database_is_refused_at_the_start_and_by_a_running_worker(sync_node):
    sync_node.receive(series())
    with sync_node.node.database.write() as transaction:
        transaction.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for attempt in (sync_node.claim, lambda: open_node(sync_node.node.settings), sync_node.restart):
        with pytest.raises(NewerSchemaError, match="upgrade this program"):
            attempt()


def test_only_the_service_makes_a_database(location):
    with pytest.raises(SchemaError, match="start `cinesr serve` first"):
        open_node(Settings(**location))
    assert not location["data_dir"].exists()


def test_a_database_that_is_down_is_named_without_its_password(tmp_path):
    url = f"postgresql://me:hunter2@127.0.0.1:{free_port()}/cinesr"
    with pytest.raises(UnavailableError, match="Connection refused") as caught:
        open_node(Settings(data_dir=tmp_path, database_url=url))
    assert "hunter2" not in str(caught.value)


def test_the_service_does_not_start_without_the_spool_of_its_database(sync_node):
    sync_node.receive(series())
    shutil.rmtree(sync_node.node.spool.folder)
    with pytest.raises(UnavailableError, match="mount its volume"):
        sync_node.restart()
