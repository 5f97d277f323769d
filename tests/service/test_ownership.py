import signal
from contextlib import closing

import psycopg
import pytest

from cinesr.node import open_node
from cinesr.node.errors import OwnershipError
from cinesr.node.settings import Settings
from cinesr_service.doctor import run_checks
from tests.support.peers import cinesr, free_port, wait_until
from tests.support.service_fixture import ServiceFixture
from tests.support.synchronous_node import SynchronousNode, series


def database_finding(**settings):
    return next(each for each in run_checks(Settings(**settings)) if each.topic == "database")


def test_another_database_is_refused_while_the_spool_has_images(tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path)
    sync_node.receive(series())
    moved = {"data_dir": tmp_path, "database_url": f"sqlite:///{tmp_path}/other.db"}
    for _ in ("before its tables are made", "after"):
        finding = database_finding(**moved)
        assert finding.verdict == "FAIL"
        with pytest.raises(OwnershipError, match="belong to another database") as refusal:
            open_node(Settings(**moved), create=True)
        assert str(sync_node.node.spool.folder) in finding.fact == str(refusal.value)

    sync_node.restart()
    assert len(sync_node.run()) == 8
    sync_node.let_days_pass(8)
    sync_node.node.close()
    with closing(open_node(Settings(**moved), create=True)):
        assert database_finding(**moved).verdict == "ok"


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_second_service_on_one_database_is_refused(request, start, tmp_path, kind):
    url = f"sqlite:///{tmp_path}/shared.db"
    if kind == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    first = start(ServiceFixture(tmp_path / "first", computing=False, database_url=url))
    ports = ["--port", free_port(), "--http-port", free_port()]
    done = cinesr("serve", "--data-dir", tmp_path / "second", "--database-url", url, *ports)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert "Another `cinesr serve` is using the database" in done.stderr
    assert database_finding(data_dir=tmp_path / "second", database_url=url).fact in done.stderr
    assert database_finding(data_dir=first.data_dir, database_url=url).verdict == "ok"


def test_a_lock_that_postgresql_dropped_is_taken_again_or_the_service_ends(
    start, tmp_path, postgres
):
    def holders():
        query = "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database "
        query += "WHERE locktype = 'advisory' AND datname = current_database()"
        return session.execute(query).fetchall()

    def drop_lock():
        [holder] = wait_until(holders, "the lock")
        session.execute("SELECT pg_terminate_backend(%s, 10000)", holder)

    url = postgres.new_database()
    site = start(ServiceFixture(tmp_path, computing=False, database_url=url))
    session = start(psycopg.connect(url.replace("+psycopg", ""), autocommit=True))
    drop_lock()
    wait_until(holders, "the lock to be taken again")
    site.process.send_signal(signal.SIGSTOP)
    drop_lock()
    session.execute("SELECT pg_advisory_lock(hashtext('cinesr serve'), hashtext('public'))")
    site.process.send_signal(signal.SIGCONT)
    assert site.process.wait(60) == 1
    assert "Another `cinesr serve` is using the database" in site.log
