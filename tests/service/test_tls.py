import socket

import pytest

from cinesr.errors import CinesrError
from cinesr.node.settings import Settings
from cinesr_service.links import echo
from tests.peers import Orthanc, dcmtk, make_certificate
from tests.service.site import Site, new_series


def test_tls_with_client_certificates_works_both_ways_with_orthanc(start, tmp_path):
    ours, theirs, other = (make_certificate(tmp_path, name) for name in ("node", "pacs", "other"))
    orthanc = start(Orthanc(tmp_path / "orthanc", tls=theirs, trusted=ours))
    identity = {"tls_certificate": ours.certificate, "tls_key": ours.key}
    pacs = {"name": "pacs", "address": orthanc.address, "tls": True, "tls_ca": theirs.certificate}
    listening = {"tls": True, "tls_client_ca": theirs.certificate}
    site = Site(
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
