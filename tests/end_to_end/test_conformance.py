"""The conformance statement's tables, against what a running node negotiates."""

import re
from itertools import product
from pathlib import Path

import pytest
from pydicom.uid import UID, AllTransferSyntaxes, CTImageStorage, MRImageStorage
from pynetdicom import AE, build_context, build_role, evt
from pynetdicom.sop_class import (
    StorageCommitmentPushModel,
    StudyRootQueryRetrieveInformationModelFind,
    Verification,
)

from cinesr.node.settings import Settings
from cinesr_service.scu.statuses import LinkError, RefusedError, check_stored
from tests.support.peers import NodeProcess, free_port, wait_until

STATEMENT = (Path(__file__).parents[2] / "docs/conformance.md").read_text()


def table(number):
    """The rows of the first table under the heading with that number."""
    section = re.split(rf"\n#+ {re.escape(number)} ", STATEMENT)[1]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]


def uids(number):
    assert all(UID(uid).name == name for name, uid, *_ in table(number))
    return [uid for _, uid, *_ in table(number)]


def parameters(user):
    request = user.primitive
    values = request.application_context_name, user.implementation_class_uid, user.maximum_length
    return [str(value) for value in values]


@pytest.fixture(scope="module")
def peers(tmp_path_factory):
    """A node, and its side of the first association that it opens with a destination."""
    requestors, port, pacs = [], free_port(), AE()
    pacs.add_supported_context(Verification)
    handlers = [(evt.EVT_ACCEPTED, lambda event: requestors.append(event.assoc.requestor))]
    pacs.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    config = f'[[destinations]]\nname = "a"\naddress = "PACS@127.0.0.1:{port}"\ncommitment = true'
    folder = tmp_path_factory.mktemp("node")
    with NodeProcess(folder, "--workers", "0", config=config, ready="/healthz") as node:
        yield node, wait_until(lambda: requestors)[0]
    pacs.shutdown()


def negotiate(node, contexts, **options):
    association = AE().associate("127.0.0.1", node.port, contexts, node.ae_title, **options)
    association.release()
    return association


def test_it_proposes_exactly_the_classes_and_syntaxes_stated(peers):
    proposed = {
        (context.abstract_syntax, syntax)
        for context in peers[1].requested_contexts
        for syntax in context.transfer_syntax
    }
    as_scu = [uid for _, uid, scu, _ in table("1") if scu == "Yes"]
    assert proposed == set(product(as_scu, uids("5.2")))


def test_it_accepts_the_classes_stated_and_any_other_storage_class(peers):
    as_scp = [uid for _, uid, _, scp in table("1") if scp == "Yes"]
    offered = [*as_scp, CTImageStorage, "2.25.1", StudyRootQueryRetrieveInformationModelFind]
    accepted = negotiate(peers[0], [build_context(uid) for uid in offered]).accepted_contexts
    assert [each.abstract_syntax for each in accepted] == offered[:-1]


def test_it_takes_a_commitment_report_from_a_peer_in_the_scp_role(peers):
    role = build_role(StorageCommitmentPushModel, scp_role=True)
    association = negotiate(peers[0], [build_context(StorageCommitmentPushModel)], ext_neg=[role])
    [context] = association.accepted_contexts
    assert (context.as_scp, context.as_scu) == (True, False)


def test_it_prefers_the_syntaxes_stated_in_their_order_and_no_other(peers):
    stated = uids("5.1")
    others = [syntax for syntax in AllTransferSyntaxes if syntax not in stated]
    offers = [others + stated[first:][::-1] for first in range(len(stated))]
    association = negotiate(peers[0], [build_context(MRImageStorage, offer) for offer in offers])
    assert [context.transfer_syntax[0] for context in association.accepted_contexts] == stated


def test_the_association_parameters_hold_in_both_directions(peers):
    acceptor = negotiate(peers[0], [build_context(Verification)]).acceptor
    assert parameters(acceptor) == parameters(peers[1]) == [value for _, value in table("7")]


def test_each_status_of_a_destination_has_the_stated_effect():
    def effect(status):
        try:
            check_stored(status)
        except LinkError as error:
            return "Failed" if isinstance(error, RefusedError) else "Retried"
        return "Stored"

    stated = [
        (re.compile(code.replace("x", ".")), action)
        for codes, action in table("7.2")
        for code in re.findall(r"0x(\w{4})", codes)
    ]
    for status in range(0x10000):
        actions = [action for code, action in stated if code.match(f"{status:04X}")]
        assert [*actions, "Retried"][0].startswith(effect(status)), hex(status)


def test_the_settings_that_it_names_exist():
    names = re.findall(r"`(\w+)`", " ".join(setting for _, setting in table("6")))
    assert names
    assert set(names) <= set(Settings.model_fields)
