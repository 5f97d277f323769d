"""A node that is put back to a backup gives no derived series a slice twice."""

import shutil
from collections import Counter

import pytest

from tests.support.synchronous_node import SynchronousNode, series

SLICES = [series(slices=4)[4 * n :][:4] for n in range(4)]


class BackedUpNode(SynchronousNode):
    def __init__(self, folder):
        self.data, self.backup = folder / "data", folder / "backup"
        super().__init__(data_dir=self.data)

    def back_up(self):
        shutil.copytree(self.data, self.backup)

    def restore(self, what="the folder"):
        self.node.close()
        if what == "the folder":
            shutil.rmtree(self.data)
            shutil.copytree(self.backup, self.data)
        else:
            shutil.copy2(self.backup / "cinesr.db", self.data)
        self.restart()

    def series_sizes(self):
        """As a PACS would hold them, which keeps one copy of each UID."""
        stored = {(one.series_instance_uid, one.sop_instance_uid): one for _, one in self.sent}
        frames = [(series_uid, one.draft_uid) for (series_uid, _), one in stored.items()]
        assert len(frames) == len(set(frames)), "a series has a frame twice"
        return list(Counter(series_uid for series_uid, _ in stored).values())


@pytest.fixture
def node(tmp_path):
    node = BackedUpNode(tmp_path)
    yield node
    node.node.close()


@pytest.mark.parametrize("what", ["the folder", "the database"])
@pytest.mark.parametrize("moment", ["unsent", "sent", "the next has come"])
def test_a_slice_that_differs_after_a_restore_starts_a_new_series(node, moment, what):
    node.receive(SLICES[0])
    node.compute()
    if moment != "unsent":
        node.run()
    if moment == "the next has come":
        node.receive(SLICES[1])
    node.back_up()
    node.run()
    node.run(SLICES[1])
    node.restore(what)
    node.run(rounding=1)
    for images in SLICES[1:]:
        node.run(images, rounding=1)
    assert node.series_sizes() == [8, 16]
    assert (node.job().state, node.job().generation) == ("delivered", 1)
    assert any("restored" in event.reason for event in node.detail().events)


def test_retention_after_a_restore_does_not_reopen_the_series(node):
    node.run(SLICES[0])
    node.back_up()
    node.run(SLICES[1])
    node.restore()
    node.let_days_pass(8)
    node.run(SLICES[1], rounding=1)
    assert node.series_sizes() == [8, 4]


def test_neither_a_restart_nor_a_backup_makes_a_second_series(node):
    for number, images in enumerate(SLICES):
        node.run(images)
        node.back_up() if number == 1 else node.restart()
    assert node.series_sizes() == [16]


def test_a_restore_sends_a_series_that_gains_no_slice_as_it_would_have(node):
    node.receive(SLICES[0] + SLICES[1])
    node.compute()
    node.back_up()
    first = node.run()
    node.restore()
    assert node.run() == first
