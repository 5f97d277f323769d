import pytest

from tests.support.peers import NodeProcess, Orthanc


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A node and its PACS for a whole module, so each test sends a phantom with its own seed."""
    folder = tmp_path_factory.mktemp("site")
    config = "quiet_s = 0.3\nretry_max_s = 1"
    with (
        Orthanc(folder / "pacs") as pacs,
        NodeProcess(folder / "node", pacs=pacs, config=config) as node,
    ):
        yield node, pacs
