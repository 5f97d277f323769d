import psycopg
import pytest
from pydicom.uid import generate_uid

from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed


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


@pytest.fixture(params=[False, True], ids=["one series", "a series a slice"])
def stack(request):
    """Makes a stack's images, as a list for each slice."""

    def make(slices=6, phases=4, **changes):
        images = series(slices, phases, **changes)
        parts = [images[phases * n :][:phases] for n in range(slices)]
        for number, part in enumerate(parts if request.param else (), 1):
            uid = generate_uid(entropy_srcs=[part[0].SeriesInstanceUID, str(number)])
            changed(part, SeriesNumber=number, SeriesInstanceUID=uid)
        return parts

    return make
