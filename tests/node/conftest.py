import pytest

from tests.node.desk import Desk


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    """Settings for an empty database of each kind."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return {"data_dir": tmp_path / "data", "database_url": url}


@pytest.fixture
def desk(location):
    desk = Desk(**location)
    yield desk
    desk.node.close()
    contents = {(one.sop_instance_uid, one.digest) for _, one in desk.sent}
    assert len(contents) == len(dict(contents)), "a UID went out with two contents"
