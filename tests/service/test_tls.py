import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from select import select
from socketserver import ThreadingTCPServer

import pydicom
import pytest

from cinesr.errors import CinesrError
from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.settings import Settings
from cinesr_service.scu.links import connect, echo
from cinesr_service.scu.outbox import Image
from tests.support.peers import Orthanc, dcmtk, free_port, make_certificate
from tests.support.service_fixture import ServiceFixture, new_series


def test_tls_with_client_certificates_works_both_ways_with_orthanc(start, tmp_path):
    ours, theirs, other = (make_certificate(tmp_path, name) for name in ("node", "pacs", "other"))
    orthanc = start(Orthanc(tmp_path / "orthanc", tls=theirs, trusted=ours))
    identity = {"tls_certificate": ours.certificate, "tls_key": ours.key}
    pacs = {"name": "pacs", "address": orthanc.address, "tls": True, "tls_ca": theirs.certificate}
    listening = {"tls": True, "tls_client_ca": theirs.certificate}
    site = ServiceFixture(
        tmp_path / "site", destinations=[pacs | {"commitment": True}], **identity, **listening
    )
    orthanc.know(start(site), tls=True)

    images = new_series()
    ids = [
        orthanc.request("POST", "/instances", data=f.read_bytes()).json()["ID"]
        for f in site.save(images)
    ]
    with socket.create_connection(("127.0.0.1", site.port)):  # a silent peer blocks nobody
        orthanc.request("POST", f"/modalities/{site.ae_title}/store", json=ids)
    site.reach(images, "delivered")
    assert orthanc.count() == 16

    def echoes(*identity):
        return dcmtk.echoscu(site, options=[*identity, "--add-cert-file", ours.certificate])

    assert echoes("+tls", theirs.key, theirs.certificate)
    assert not echoes("+tls", other.key, other.certificate)
    assert not echoes("+tla")
    assert not dcmtk.echoscu(site)

    for settings, cause in (
        (Settings(destinations=[pacs | {"tls_ca": other.certificate}], **identity), "not trusted"),
        (Settings(destinations=[pacs]), "TLS"),
        (Settings(pacs=orthanc.address), "TLS"),
    ):
        with pytest.raises(CinesrError, match=cause):
            echo(settings, settings.all_destinations[0])


@contextmanager
def https_proxy(made, port):
    """Debian's Orthanc 1.10 crashes on any HTTPS request, so TLS ends in front of it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(made.certificate, made.key)

    def relay(request, *_):
        with (
            suppress(OSError),
            context.wrap_socket(request, server_side=True) as front,
            socket.create_connection(("127.0.0.1", port)) as back,
        ):
            while data := (source := select([front, back], [], [])[0][0]).recv(1 << 16):
                (back if source is front else front).sendall(data)

    with ThreadingTCPServer(("127.0.0.1", free_port()), relay) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"https://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def test_stow_rs_over_https_with_a_password(start, tmp_path, tiny_series):
    users = {"AuthenticationEnabled": True, "RegisteredUsers": {"me": "right"}}
    orthanc, made = (
        Orthanc(tmp_path / "pacs", dicomweb=True, **users),
        make_certificate(tmp_path, "a"),
    )
    orthanc.url = orthanc.url.replace("//", "//me:right@")
    root = start(https_proxy(made, start(orthanc).config["HttpPort"]))
    web = {"name": "web", "url": f"{root}/dicom-web"}
    web |= {"tls_ca": made.certificate, "username": "me", "password": "right"}
    uid = pydicom.dcmread(tiny_series[0]).SOPInstanceUID

    def store(**changes):
        settings = Settings(destinations=[web | changes])
        with connect(settings, settings.destinations[0]) as link:
            return list(link.store([Image(DerivedIds(uid, "", "", ""), tiny_series[0])]))

    assert store() == [uid]
    with pytest.raises(CinesrError, match="HTTP 401"):
        store(password="wrong")
    with pytest.raises(CinesrError, match="not trusted"):
        store(tls_ca=None)
