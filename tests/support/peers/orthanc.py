"""Orthanc, a real PACS."""

import json
from io import BytesIO
from pathlib import Path

import pydicom
import requests

from cinesr.dicom.io.instance import to_bytes
from tests.support.peers.process import (
    MissingPeerError,
    Server,
    answers,
    find_program,
    free_port,
    wait_until,
)

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


class Orthanc(Server):
    """`tls` is its own Certificate and `trusted` the peer's, which it then requires.

    Further keywords are Orthanc's own settings; `config` may be changed before a start.
    """

    def __init__(self, folder, *, ae_title="PACS", dicomweb=False, tls=None, trusted=None, **more):
        super().__init__(folder, {"TCP_NODELAY": "1"})
        self.ae_title, self.port, http_port = ae_title, free_port(), free_port()
        self.address = f"{ae_title}@127.0.0.1:{self.port}"
        self.url = f"http://127.0.0.1:{http_port}"
        self.dicomweb_url = f"{self.url}/dicom-web"
        self.config = {
            "DicomAet": ae_title,
            "DicomPort": self.port,
            "HttpPort": http_port,
            "StorageDirectory": str(self.folder / "storage"),
            "IndexDirectory": str(self.folder / "storage"),
            "AuthenticationEnabled": False,
            "RemoteAccessAllowed": False,
            "DicomModalities": {},
            "HttpThreadsCount": 4,
        }
        if dicomweb:
            if not DICOMWEB_PLUGIN.exists():
                raise MissingPeerError("no DICOMweb plugin (Debian package: orthanc-dicomweb)")
            self.config["Plugins"] = [str(DICOMWEB_PLUGIN)]
        if tls:
            self.config |= {
                "DicomTlsEnabled": True,
                "DicomTlsCertificate": str(tls.certificate),
                "DicomTlsPrivateKey": str(tls.key),
                "DicomTlsTrustedCertificates": str((trusted or tls).certificate),
                "DicomTlsRemoteCertificateRequired": trusted is not None,
            }
        self.config |= more

    def command(self):
        file = self.folder / "orthanc.json"
        file.write_text(json.dumps(self.config))
        return [find_program("Orthanc", "orthanc"), file]

    def is_ready(self):
        return answers(f"{self.url}/system")

    def request(self, method, path, **arguments):
        response = requests.request(method, self.url + path, timeout=120, **arguments)
        response.raise_for_status()
        return response

    def get(self, path):
        return self.request("GET", path).json()

    def know(self, peer, tls=False):
        """Lets it send to `peer`, and report storage commitment to it, now and after a restart."""
        entry = {"AET": peer.ae_title, "Host": "127.0.0.1", "Port": peer.port, "UseDicomTls": tls}
        self.config["DicomModalities"][peer.ae_title] = entry
        if self.running:
            self.request("PUT", f"/modalities/{peer.ae_title}", json=entry)

    def upload(self, images):
        for image in images:
            self.request("POST", "/instances", data=to_bytes(image))
        return images

    def count(self):
        return self.get("/statistics")["CountInstances"]

    def wait_for(self, images, timeout=240, interval=0.1):
        wait_until(lambda: self.count() >= images, f"{images} images in Orthanc", timeout, interval)

    def datasets(self):
        return [
            pydicom.dcmread(BytesIO(self.request("GET", f"/instances/{instance}/file").content))
            for instance in self.get("/instances")
        ]

    def clear(self):
        for patient in self.get("/patients"):
            self.request("DELETE", f"/patients/{patient}")
