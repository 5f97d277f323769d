"""A PACS that misbehaves on demand, as no real one will, and remembers every byte it was sent."""

import hashlib
import threading
from collections import defaultdict

from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from tests.support.peers import free_port


class ScriptedPacs:
    """`answer(n)` decides on the nth image: a status, "abort", "hang" or "store and abort"."""

    def __init__(self, answer=lambda n: 0, ae_title="PACS", associations=10, pdu_bytes=16382):
        self.answer, self.ae_title, self.port = answer, ae_title, free_port()
        self.address = f"{ae_title}@127.0.0.1:{self.port}"
        self.hangs_on = set()  # Study Instance UIDs
        self.offers = []  # SOP Instance UIDs, as they came
        self.contents = defaultdict(set)  # digests, by UID
        self.stored = {}  # data sets, by UID
        self._ae = AE(ae_title)
        self._ae.maximum_associations, self._ae.maximum_pdu_size = associations, pdu_bytes
        for sop_class in (Verification, uid.MRImageStorage, StorageCommitmentPushModel):
            self._ae.add_supported_context(sop_class, uid.ExplicitVRLittleEndian)
        self._hanging = threading.Event()

    def start(self):
        self._hanging = threading.Event()
        handlers = [(evt.EVT_C_STORE, self._on_store), (evt.EVT_N_ACTION, self._on_commitment)]
        self._server = self._ae.start_server(
            ("127.0.0.1", self.port), block=False, evt_handlers=handlers
        )
        return self

    def stop(self):
        self._hanging.set()
        if self._server:
            self._server.shutdown()
        self._server = None
        for association in self._ae.active_associations:
            if association.is_established:
                association.abort()

    def take_enhanced(self, taken):
        self.stop()
        change = self._ae.add_supported_context if taken else self._ae.remove_supported_context
        change(uid.EnhancedMRImageStorage, uid.ExplicitVRLittleEndian)
        self.start()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def _on_store(self, event):
        its_uid = event.request.AffectedSOPInstanceUID
        self.offers.append(its_uid)
        self.contents[its_uid].add(hashlib.sha256(event.request.DataSet.getvalue()).digest())
        answer = self.answer(len(self.offers))
        if event.dataset.StudyInstanceUID in self.hangs_on:
            self._hanging.wait(120)
            answer = "abort"
        if answer in (0, 0xB000, 0xB006, 0xB007, "store and abort"):
            self.stored[its_uid] = event.dataset
        if answer == "hang":
            self._hanging.wait(10)
        if isinstance(answer, str):
            event.assoc.abort()
            return 0xA700
        return answer

    def _on_commitment(self, event):
        """Reports on the same association, which Orthanc never does."""
        report = Dataset()
        report.TransactionUID = event.action_information.TransactionUID
        asked = event.action_information.ReferencedSOPSequence
        report.ReferencedSOPSequence = [
            i for i in asked if i.ReferencedSOPInstanceUID in self.stored
        ]
        about = StorageCommitmentPushModel, event.request.RequestedSOPInstanceUID
        threading.Timer(0.1, event.assoc.send_n_event_report, [report, 1, *about]).start()
        return 0, None
