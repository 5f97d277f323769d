from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pydicom import uid

from tests.support.peers import Orthanc, free_port
from tests.support.synchronous_node import series


def study(seed, accession, day="20190304", patient=None, **changes):
    """A short-axis cine of 8 images, as series 1."""
    names = {"AccessionNumber": accession, "StudyDate": day, "PatientID": patient or f"P{seed}"}
    return series(seed=seed, **names | changes)


@pytest.fixture(scope="package")
def archive(tmp_path_factory):
    """Orthanc with a few patients. It knows CINESR, and MOVER, to whom it allows no C-GET."""
    ungated = {"TriggerTime": None, "CardiacNumberOfImages": None}
    report = {"SOPClassUID": uid.BasicTextSRStorage, "Modality": "SR", "PixelData": None}
    others = [
        {"SeriesDescription": "4CH cine"},
        {"SeriesDescription": "SAx MOLLI"},
        {"SeriesDescription": "SR SAx cine"},
        {"SeriesDescription": "t2_tse_tra", **ungated},
        {"SeriesDescription": "Report", **report},
    ]
    with ExitStack() as stack:
        pacs = stack.enter_context(
            Orthanc(tmp_path_factory.mktemp("archive"), MaximumStorageCacheSize=0)
        )
        pacs.node, pacs.mover = (
            SimpleNamespace(ae_title=title, port=free_port()) for title in ("CINESR", "MOVER")
        )
        pacs.know(pacs.node)
        mover = {"AET": "MOVER", "Host": "127.0.0.1", "Port": pacs.mover.port, "AllowGet": False}
        pacs.request("PUT", "/modalities/MOVER", json=mover)
        pacs.cines = {
            "A1": study(1, "A1", SeriesDescription="SAx cine"),
            "A2": study(2, "A2", "20190305", SeriesDescription=None),
            "A*": study(3, "A*", "20200101"),
            "B1": study(4, "B1", "20210101", patient="Pé?4", SpecificCharacterSet="ISO_IR 100"),
        }
        for images in pacs.cines.values():
            pacs.upload(images)
        for number, changes in enumerate(others, 2):
            pacs.upload(study(1, "A1", series_number=number, **changes)[:4])
        yield pacs
