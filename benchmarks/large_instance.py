"""The service's peak memory while one Enhanced MR instance of 300 MB passes through it.

python -m benchmarks.large_instance [--megabytes 300]

It is tried with many small frames, and with slices as large as the limits allow. Results go out at
once in Explicit VR, in Implicit VR and by STOW-RS. This process doubles the pixels in place of a
worker, as only the service is measured. Ends with status 1 if the service passes 300 MB,
which includes playing a slice in the console.
"""

import argparse
import copy
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from pydicom import uid
from pynetdicom import AE, _config

from benchmarks.rig import peak_megabytes, report
from cinesr.node.tasks import leases
from cinesr.node.tasks.slice_files import store_result
from cinesr.phantom import Phantom
from tests.support.peers import Orthanc, StoreScp, wait_until
from tests.support.service_fixture import ServiceFixture
from tests.support.variants import enhanced

LIMIT_MB = 300
PHASES = 30


def write_instance(file, side, slices):
    """With sequences of undefined length, and groups for each frame, as scanners write them."""
    instance = enhanced(Phantom(slices, PHASES, (16, 16)).datasets(), share_geometry=False)
    shared = instance.SharedFunctionalGroupsSequence[0]
    shared.MRFOVGeometrySequence[0].MRAcquisitionFrequencyEncodingSteps = side
    shared.MRFOVGeometrySequence[0].MRAcquisitionPhaseEncodingStepsInPlane = side
    for groups in instance.PerFrameFunctionalGroupsSequence:
        groups.update(copy.deepcopy(shared))
    shared.clear()
    for element in instance.iterall():
        if element.VR == "SQ":
            element.is_undefined_length = True
            for item in element.value:
                item.is_undefined_length_sequence_item = True
    instance.Rows = instance.Columns = side
    instance.PixelData = bytes(2 * side * side * slices * PHASES)
    instance.save_as(file, enforce_file_format=True)
    return file


def send_as_it_is(site, file):
    """DCMTK would give the sequences their lengths."""
    _config.STORE_SEND_CHUNKED_DATASET = True
    ae = AE("SCANNER")
    ae.dimse_timeout = 600
    ae.add_requested_context(uid.EnhancedMRImageStorage, uid.ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", site.port, ae_title=site.ae_title)
    assert association.send_c_store(file).Status == 0
    association.release()


def compute(site, side, slices):
    result = np.zeros((PHASES, 2 * side, 2 * side), "<u2")
    for _ in range(slices):
        lease = wait_until(lambda: leases.claim(site.node, "benchmark"), "a slice")
        leases.complete(site.node, lease, store_result(site.node.spool, lease.work, result), 0)


def measure(side, megabytes):
    slices = -(-megabytes * 10**6 // (2 * side * side * PHASES))
    with ExitStack() as stack:
        start = stack.enter_context
        folder = Path(start(tempfile.TemporaryDirectory(prefix="cinesr-benchmark-")))
        file = write_instance(folder / "source.dcm", side, slices)
        orthanc = start(Orthanc(folder / "web", dicomweb=True, SyncStorageArea=False))
        destinations = [{"name": "web", "url": orthanc.dicomweb_url}]
        for name, syntax in ("explicit", "+xe"), ("implicit", "+xi"):
            pacs = start(StoreScp(folder / name, syntax, "--ignore"))
            destinations.append({"name": name, "address": pacs.address})
        site = start(
            ServiceFixture(folder / "node", computing=False, destinations=destinations, lease_s=600)
        )
        peaks = {"at rest": peak_megabytes(site.process.pid)}
        send_as_it_is(site, file)
        peaks["received"] = peak_megabytes(site.process.pid)
        compute(site, side, slices)
        site.wait_for("delivered", timeout=1800)
        peaks["delivered"] = peak_megabytes(site.process.pid)
        assert site.get("/api/jobs/1/slices/1").ok
        peaks["played"] = peak_megabytes(site.process.pid)
        size_mb = file.stat().st_size / 1e6
        report(f"{slices * PHASES} frames of {side} x {side}, {size_mb:.0f} MB", peaks, "MB")
    return peaks["played"]


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--megabytes", type=int, default=300)
    megabytes = options.parse_args().megabytes
    sys.exit(max(measure(side, megabytes) for side in (256, 512, 1024)) > LIMIT_MB)


if __name__ == "__main__":
    main()
