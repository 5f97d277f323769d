"""`compression`, from the node by C-STORE and STOW-RS, and from `enhance`."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO
from threading import Thread

import numpy as np
import pydicom
import pytest
from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian, JPEGLSLossless

import cinesr
from cinesr.errors import CinesrError
from cinesr.node.delivery.queue import DerivedIds
from cinesr.node.settings import Settings
from cinesr_service.scu import links
from cinesr_service.scu.outbox import Image
from cinesr_service.scu.statuses import RefusedError
from tests.support import variants
from tests.support.peers import Orthanc, StoreScp, dcmtk
from tests.support.peers import cinesr as run_cinesr
from tests.support.service_fixture import ServiceFixture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # the public files' malformed UIDs


def by_uid(datasets):
    return {dataset.SOPInstanceUID: dataset for dataset in datasets}


def syntaxes(datasets):
    return {dataset.file_meta.TransferSyntaxUID for dataset in datasets}


def decoded_by_dcmtk(file):
    dcmtk.run("dcmdjpls", file, file)
    return pydicom.dcmread(file)


def test_orthanc_and_dcmtk_read_the_same_pixels_from_fewer_bytes_than_the_original(
    images, start, tmp_path
):
    originals = [images / f"validation/SCD0000401/{number}.dcm" for number in range(101, 141)]
    orthanc, web = (start(Orthanc(tmp_path / name, dicomweb=True)) for name in ("dimse", "web"))
    willing = start(StoreScp(tmp_path / "willing", "+xa"))
    unwilling = start(StoreScp(tmp_path / "unwilling", "+xi"))
    unasked = start(StoreScp(tmp_path / "unasked", "+xa"))
    asked = [{"address": each.address} for each in (orthanc, willing, unwilling)]
    asked.append({"url": web.dicomweb_url})
    destinations = [{"name": str(n), "compression": "jpeg-ls"} | d for n, d in enumerate(asked)]
    site = start(ServiceFixture(tmp_path / "site", pacs=unasked.address, destinations=destinations))
    site.send(*originals)
    site.wait_for("delivered")

    plain = by_uid(map(pydicom.dcmread, unasked.files()))
    assert (len(plain), syntaxes(plain.values())) == (40, {ExplicitVRLittleEndian})
    fallen_back = by_uid(map(pydicom.dcmread, unwilling.files()))
    assert (fallen_back, syntaxes(fallen_back.values())) == (plain, {ImplicitVRLittleEndian})

    original_bytes = sum(file.stat().st_size for file in originals)
    assert sum(file.stat().st_size for file in willing.files()) < original_bytes
    assert syntaxes(map(pydicom.dcmread, willing.files())) == {JPEGLSLossless}
    decoded = by_uid(map(decoded_by_dcmtk, willing.files()))
    assert all(decoded[uid].PixelData == plain[uid].PixelData for uid in plain)

    for pacs in orthanc, web:
        assert int(pacs.get("/statistics")["TotalDiskSize"]) < original_bytes
        assert by_uid(pacs.datasets()).keys() == plain.keys()
        for instance in pacs.get("/instances"):
            uid = pacs.get(f"/instances/{instance}")["MainDicomTags"]["SOPInstanceUID"]
            array = pacs.request("GET", f"/instances/{instance}/numpy?rescale=0").content
            assert np.array_equal(np.load(BytesIO(array)).squeeze(), plain[uid].pixel_array)


@pytest.mark.parametrize("refusal", [415, 409, 500])
def test_a_dicomweb_server_that_refuses_jpeg_ls_gets_it_uncompressed(start, tmp_path, refusal):
    class RefusingHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(405)

        def do_POST(self):
            bodies.append(body := self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(refusal if b"packed" in body else 415 if b"bad" in body else 200)
            self.end_headers()

    def image(uid, content):
        (plain := tmp_path / f"{uid}.dcm").write_bytes(content)
        (packed := tmp_path / f"{uid}.jls").write_bytes(b"packed")
        return Image(DerivedIds(uid, "", "", ""), plain, packed)

    bodies, server = [], start(HTTPServer(("127.0.0.1", 0), RefusingHandler))
    Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    settings = Settings(destinations=[{"name": "web", "url": url, "compression": "jpeg-ls"}])
    uids = [f"1.{number}" for number in range(12)]
    with links.connect(settings, settings.destinations[0]) as link:
        assert list(link.store([image(uid, b"plain") for uid in uids])) == uids
        assert [body.count(b"plain") for body in bodies] == [0, 10, 2]
        with pytest.raises(RefusedError):
            list(link.store([image("2.1", b"bad")]))
    server.shutdown()


@pytest.mark.parametrize("multi_frame", [False, True])
def test_enhance_gives_the_same_uids_header_and_pixels_compressed(multi_frame, tmp_path):
    source = [variants.enhanced(variants.cine())] if multi_frame else variants.cine()
    plain = by_uid(cinesr.enhance(source))
    variants.save(source, tmp_path / "in")
    if multi_frame:
        cinesr.api.enhance_folder(tmp_path / "in", tmp_path / "out", compression="jpeg-ls")
    else:
        done = run_cinesr("enhance", tmp_path / "in", tmp_path / "out", "--compression", "jpeg-ls")
        assert done.returncode == 0, done.stderr
    files = by_uid(map(pydicom.dcmread, (tmp_path / "out").rglob("*.dcm")))
    assert files == by_uid(cinesr.enhance(source, compression="jpeg-ls"))
    assert (files.keys(), syntaxes(files.values())) == (plain.keys(), {JPEGLSLossless})
    for uid, packed in files.items():
        assert packed.file_meta.MediaStorageSOPInstanceUID == uid
        assert np.array_equal(packed.pixel_array, plain[uid].pixel_array)
        del packed.PixelData, plain[uid].PixelData
        assert packed == plain[uid]


def test_an_unknown_compression_is_named(tmp_path):
    with pytest.raises(CinesrError, match="none or jpeg-ls, not 'zip'"):
        cinesr.api.enhance_folder(tmp_path, tmp_path, compression="zip")
