import json

from typer.testing import CliRunner

from cinesr_cli.main import app
from tests.support.layouts import a_series_a_slice
from tests.support.synchronous_node import SynchronousNode, series


def test_studies_are_listed_shown_and_controlled(tmp_path):
    sync_node = SynchronousNode(data_dir=tmp_path)

    def studies(*arguments):
        command = ["studies", *arguments, "--data-dir", str(tmp_path)]
        return CliRunner().invoke(app, command, catch_exceptions=False).output

    assert studies("list") == "No studies.\n"
    images = a_series_a_slice(series(slices=5, PatientName="\x9b2J\aName"))
    sync_node.run(images[:4] + images[8:])
    [row] = studies("list", "--search", "nAM").splitlines()[1:]
    assert "incomplete" in row
    assert row.endswith("short axis: 4 of 5 slices sharpened; not yet in pacs")
    assert "release lifts it" in studies("show", "1")
    assert not {"\x9b", "\a"} & set(studies("show", "1") + row)

    assert studies("release", "1", "--dry-run").startswith("Would lift hold 1")
    assert sync_node.run() == []
    assert "Lifted hold 1" in studies("release", "1", "--stack", "1")
    sent = sync_node.run()
    assert studies("resend", "1", "--destination", "pacs").startswith("Study 1: sending")
    assert "4 of 5 slices in pacs; cancelled" in studies("cancel", "1", "--stack", "1")
    assert json.loads(studies("retry", "1", "--json"))["study"]["verdict"] == "processing"
    sync_node.run()
    assert studies("reprocess", "1").startswith("Study 1: processing")
    to_remove = studies("withdraw", "1").partition("Remove these series")[2]
    assert to_remove.count("4 images stored") == 4
    assert all(image.series_instance_uid in to_remove for image in sent)
