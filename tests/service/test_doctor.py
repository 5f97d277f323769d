import socket
import sqlite3
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from cinesr.node import open_node
from cinesr.node.settings import Settings
from cinesr_service.doctor import run_checks
from tests.support.peers import Orthanc, StoreScp, free_port


@pytest.fixture
def sound(start, tmp_path):
    pacs = start(StoreScp(tmp_path / "pacs"))
    ports = {"port": free_port(), "http_port": free_port()}
    return {"data_dir": tmp_path / "data", "pacs": pacs.address, **ports}


def faults(values):
    return {
        each.topic: each.fact for each in run_checks(Settings(**values)) if each.verdict == "FAIL"
    }


def test_a_sound_installation_passes_before_its_first_start_and_nothing_is_made(sound):
    assert faults(sound) == {}
    assert not sound["data_dir"].exists()


@pytest.mark.parametrize(
    ("change", "topic", "cause"),
    [
        ({"tls": True, "tls_certificate": "absent.pem"}, "settings", "absent.pem"),
        ({"min_free_mb": 10**12}, "disk", "min_free_mb"),
        ({"database_url": "postgresql://u:secret@127.0.0.1:{port}/d"}, "database", "refused"),
        ({"broker_url": "redis://:secret@127.0.0.1:{port}/0"}, "broker", "refused"),
        ({"model": "absent"}, "weights", "absent"),
        ({"sender_models": '{{"MR2": "absent"}}'}, "weights", "absent"),
        ({"scanner_models": '[{{"station": "MR2", "model": "absent"}}]'}, "weights", "absent"),
        ({"device": "cuda:99"}, "device", "cuda:99"),
        ({"pacs": "PACS@127.0.0.1:{port}"}, "pacs", "refused"),
        ({"pacs": None}, "pacs", "No destination"),
    ],
)
def test_one_fault_is_named_once_with_its_cause(sound, change, topic, cause):
    closed = free_port()
    change = {k: v.format(port=closed) if isinstance(v, str) else v for k, v in change.items()}
    found = faults(sound | change)
    assert list(found) == [topic]
    assert cause in found[topic]
    assert "secret" not in found[topic]


def test_one_port_for_both_dicom_and_http_is_a_fault(sound):
    assert "--http-port" in faults(sound | {"http_port": sound["port"]})["ports"]


def test_shadow_needs_no_destination_and_is_noted(sound):
    found = list(run_checks(Settings(**sound | {"pacs": None, "shadow": True})))
    assert {each.verdict for each in found} == {"ok", "note"}
    assert "not sent" in next(each.fact for each in found if each.topic == "shadow")


def dicomweb_faults(sound, *urls):
    destinations = [{"name": str(number), "url": url} for number, url in enumerate(urls)]
    return faults(sound | {"destinations": destinations})


def test_only_the_right_dicomweb_root_passes(sound, start, tmp_path):
    pacs = start(Orthanc(tmp_path / "orthanc", dicomweb=True))
    found = dicomweb_faults(sound, pacs.dicomweb_url, pacs.url, f"{pacs.url}/dicomweb")
    assert list(found) == ["1", "2"]
    assert "HTTP 404" in found["2"]
    with pytest.raises(ValueError, match="without /studies"):
        dicomweb_faults(sound, f"{pacs.dicomweb_url}/studies")


def test_a_service_that_only_stores_passes_and_a_login_page_does_not(sound, start):
    class Pages(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            statuses = {"store": {"GET": 405, "POST": 400}[self.command], "page": 200, "away": 302}
            self.send_response(statuses[self.path.split("/")[1]])
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        do_POST = do_GET

    server = start(HTTPServer(("127.0.0.1", 0), Pages))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    urls = [f"http://127.0.0.1:{server.server_port}/{path}" for path in ("store", "page", "away")]
    found = dicomweb_faults(sound, *urls)
    server.shutdown()
    assert list(found) == ["1", "2"]


def test_a_port_that_another_program_holds(sound):
    with socket.create_server(("127.0.0.1", sound["http_port"])):
        assert "already in use" in faults(sound)["ports"]


def test_a_database_from_a_newer_release(sound):
    open_node(Settings(**sound), create=True).close()
    with closing(sqlite3.connect(sound["data_dir"] / "cinesr.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer release" in faults(sound)["database"]
