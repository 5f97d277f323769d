import psycopg
import pytest

from tests.support.synchronous_node import SynchronousNode


@pytest.fixture(scope="session")
def reused_url(postgres):
    """Emptying one database is far quicker than making one for each test."""
    return postgres.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Settings for an empty database of each kind."""
    url = request.getfixturevalue("reused_url") if request.param == "postgresql" else None
    if url:
        with psycopg.connect(url.replace("+psycopg", "")) as connection:
            connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return {"data_dir": tmp_path / "data", "database_url": url}


@pytest.fixture
def sync_node(location):
    sync_node = SynchronousNode(**location)
    yield sync_node
    sync_node.node.close()
    contents = {(one.sop_instance_uid, one.digest) for _, one in sync_node.sent}
    assert len(contents) == len(dict(contents)), "a UID went out with two contents"
