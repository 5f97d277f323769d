"""Answers to STOW-RS that the standard or a vendor allows, and Orthanc never gives."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.settings import Settings
from cinesr_service.scu import links
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import LinkError, RefusedError

JSON, XML = "application/dicom+json", "application/dicom+xml"
A, B = UIDS = ["1.2.1", "1.2.2"]


def as_json(stored=(), failed=()):
    def item(uid, reason=None):
        values = {"00081155": uid, "00081197": reason}
        return {tag: {"Value": [value]} for tag, value in values.items() if value is not None}

    sequences = {"00081199": list(map(item, stored)), "00081198": [item(*f) for f in failed]}
    return JSON, json.dumps({tag: {"vr": "SQ", "Value": v} for tag, v in sequences.items() if v})


def as_xml(
    stored=(), failed=(), namespace=' xmlns="http://dicom.nema.org/PS3.19/models/NativeDICOM"'
):
    def attribute(tag, content):
        return f'<DicomAttribute tag="{tag}">{content}</DicomAttribute>'

    def item(*values):
        pairs = zip(("00081155", "00081197"), values, strict=False)
        content = "".join(attribute(tag, f'<Value number="1">{v}</Value>') for tag, v in pairs)
        return f"<Item>{content}</Item>"

    body = attribute("00081199", "".join(map(item, stored)))
    body += attribute("00081198", "".join(item(*failure) for failure in failed))
    return XML, f'<?xml version="1.0"?>\n<NativeDicomModel{namespace}>{body}</NativeDicomModel>\n'


@pytest.fixture
def store(start, tmp_path):
    """Sends A and B to a server that gives `answer(accept)`. Returns those stored, and why not."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(405)

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            status, (content_type, body) = self.server.answer(self.headers["Accept"])
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

    def store(answer):
        server.answer, stored = answer, []
        with links.connect(settings, settings.destinations[0]) as link:
            try:
                for uid in link.store([Image(DerivedIds(uid, "", "", ""), file) for uid in UIDS]):
                    stored.append(uid)
            except LinkError as error:
                return stored, type(error)
        return stored, None

    (file := tmp_path / "image.dcm").write_bytes(b"an image")
    server = start(HTTPServer(("127.0.0.1", 0), Handler))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    settings = Settings(destinations=[{"name": "web", "url": url}])
    yield store
    server.shutdown()


@pytest.mark.parametrize("encoded", [as_json, as_xml])
@pytest.mark.parametrize(
    ("status", "stored", "failed", "expected"),
    [
        (200, UIDS, [], (UIDS, None)),
        (200, [], [], (UIDS, None)),
        (202, UIDS, [], (UIDS, None)),
        (409, [], [(A, 0x0111), (B, 45070)], (UIDS, None)),
        (202, [B], [(A, 45071)], ([B], LinkError)),
        (409, [], [(A, 45071), (B, 45070)], ([B], LinkError)),
        (202, [A], [(B, 0xB000)], ([A], LinkError)),
        (202, [A], [(B, 0)], ([A], LinkError)),
        (202, [A], [(B,)], ([A], LinkError)),
        (200, UIDS, [(B, 0xA700)], ([A], LinkError)),
        (202, [A], [(B, 43264)], ([A], RefusedError)),
        (200, [A], [], ([A], RefusedError)),
        (202, [], [], ([], RefusedError)),
    ],
)
def test_only_a_duplicate_among_the_failures_is_stored(
    store, encoded, status, stored, failed, expected
):
    assert store(lambda _: (status, encoded(stored, failed))) == expected


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, ("", ""), (UIDS, None)),
        (200, as_xml(UIDS, namespace=""), (UIDS, None)),
        (200, (JSON, f"[{as_json(UIDS)[1]}]"), (UIDS, None)),
        (200, as_json(failed=[(None, 0xC000)]), ([], RefusedError)),
        (200, ("text/html", "<html><body>Sign in</body></html>"), ([], LinkError)),
        (200, ("text/html", ""), ([], LinkError)),
        (200, ("application/json", '{"error": "sign in"}'), ([], LinkError)),
        (202, ("", ""), ([], RefusedError)),
        (302, ("", ""), ([], LinkError)),
        (406, ("", ""), ([], RefusedError)),
        (503, ("", ""), ([], LinkError)),
    ],
)
def test_an_answer_that_names_no_image_counts_only_as_a_dicomweb_200(store, status, body, expected):
    assert store(lambda _: (status, body)) == expected


def test_a_server_that_reports_only_in_xml_is_asked_for_that(store):
    answers = {JSON: (406, ("", "")), XML: (200, as_xml(UIDS))}
    assert store(answers.get) == (UIDS, None)
