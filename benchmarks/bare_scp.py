"""The least that pynetdicom can do with an image: drop it, or write it and sync it.

python -m benchmarks.bare_scp PORT [FOLDER]

It parses and records nothing, so it shows what pynetdicom's reactor leaves possible.
"""

import sys
from pathlib import Path

from pynetdicom import AE, _config, evt
from pynetdicom.transport import ThreadedAssociationServer

from cinesr.node.spool import Spool
from cinesr_service import network


class TunedServer(ThreadedAssociationServer):
    def finish_request(self, request, client_address):
        network.set_socket_options(request, 60)
        super().finish_request(request, client_address)


def main(port, folder=None):
    def store(event):
        if folder:
            Spool(Path(folder), 0).store(".dcm", event.request.DataSet.getbuffer())
        return 0

    _config.LOG_HANDLER_LEVEL, _config.UNRESTRICTED_STORAGE_SERVICE = "none", True
    ae = AE()
    ae.maximum_pdu_size = network.MAX_PDU_BYTES
    handlers = [(evt.EVT_C_STORE, store)]
    server = ae.make_server(
        ("127.0.0.1", int(port)), evt_handlers=handlers, server_class=TunedServer
    )
    while True:
        server.handle_request()


if __name__ == "__main__":
    main(*sys.argv[1:])
