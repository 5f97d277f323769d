import itertools
import resource
import socket
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import psutil
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, evt

from cinesr.node.monitoring import counters
from cinesr_cli.demo.stand_ins import sending
from tests.support.peers import Postgres, StoreScp, cinesr, dcmtk, free_port, wait_until
from tests.support.service_fixture import ServiceFixture, new_series
from tests.support.variants import enhanced, set_pixels

ALLOWED = ["SCANNER@127.0.0.1", "FAR@192.0.2.0/24"]


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    with StoreScp(tmp_path_factory.mktemp("pacs")) as pacs:
        yield pacs


@pytest.fixture(scope="module")
def site(tmp_path_factory, pacs):
    settings = {"allowed_senders": ALLOWED, "max_associations": 2, "quiet_unreleased_s": 3600}
    with ServiceFixture(tmp_path_factory.mktemp("site"), pacs=pacs.address, **settings) as site:
        yield site
        assert "Traceback" not in site.log


def test_only_listed_senders_that_call_our_title_get_in(site):
    assert dcmtk.echoscu(site)
    assert not dcmtk.echoscu(site, calling="STRANGER")
    assert not dcmtk.echoscu(site, calling="FAR")
    assert not dcmtk.echoscu(SimpleNamespace(ae_title="OTHER", port=site.port))
    assert "STRANGER at 127.0.0.1 is not in allowed_senders" in site.log
    assert "called OTHER" in site.log


def test_bare_connections_are_quiet_and_take_no_slot(site):
    before = site.log
    with ExitStack() as stack:
        for _ in range(5):
            socket.create_connection(("127.0.0.1", site.port)).close()
            stack.enter_context(socket.create_connection(("127.0.0.1", site.port)))
        assert dcmtk.echoscu(site)
    assert site.log == before


def test_an_abort_completes_nothing_and_associations_merge(site):
    images = new_series()
    site.store(images[:4], options=["--abort"])
    wait_until(lambda: site.detail(images).job.slices_done, "the first slice")
    assert site.detail(images).job.state == "receiving"
    for image in images[4:]:
        site.store([image])
    wait_until(lambda: sum(len(sent.stored) for sent in site.detail(images).sent) == 8)
    assert site.reach(images, "delivered").generation == 0


def test_our_own_output_is_accepted_dropped_and_counted(site, pacs):
    site.store(images := new_series())
    site.reach(images, "delivered")
    jobs, results = site.jobs(), pacs.files()
    site.send(*results)
    assert counters.read_totals(site.node).counters["images"]["own_output"] == len(results) >= 8
    assert site.jobs() == jobs


def test_short_pixel_data_is_refused_alone(site):
    images = new_series()
    images[0].PixelData = images[0].PixelData[:-64]
    assert "CannotUnderstand" in site.store(images, options=["-v", "--no-halt"], check=False).stdout
    site.reach(images, "held", "3 of its 4 phases")


@pytest.mark.parametrize("sop_class", [uid.BasicTextSRStorage, "1.3.12.2.1107.5.9.1"])
def test_other_objects_never_fail_the_sender(site, sop_class):
    images = new_series(SOPClassUID=sop_class, PixelData=None)[:1]
    address = ["-aet", "SCANNER", "-aec", site.ae_title, "127.0.0.1", site.port]
    report = dcmtk.run("dcmsend", "-v", "--no-uid-checks", *address, *site.save(images)).stdout
    assert "with status SUCCESS  : 1" in report
    site.reach(images, "skipped", "Not an MR image")


def test_a_lossless_syntax_is_chosen_though_a_lossy_one_is_offered_first(site):
    before = set(site.node.spool.folder.glob("*.dcm"))
    site.store(new_series()[:1], options=["--propose-jpeg12", "--combine", "--required"])
    [file] = set(site.node.spool.folder.glob("*.dcm")) - before
    assert pydicom.dcmread(file).file_meta.TransferSyntaxUID == uid.ExplicitVRLittleEndian


def large_instance():
    noise = np.random.default_rng(0).integers(0, 4096, (8, 512, 512))
    return set_pixels(enhanced(new_series()), noise, "<u2")


def test_a_large_instance_goes_to_disk_as_it_comes_and_leaves_no_part_behind(start, tmp_path):
    site = start(ServiceFixture(tmp_path, computing=False))
    instance, spool = large_instance(), site.node.spool.folder

    def cut_off(event):
        if next(sent) == 4:  # the command, and three of four mebibytes
            parts.extend(wait_until(lambda: list(spool.glob("*.part"))))
            event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)

    sent, parts = itertools.count(1), []
    ae = AE("SCANNER")
    ae.add_requested_context(uid.EnhancedMRImageStorage, uid.ExplicitVRLittleEndian)
    association = ae.associate("127.0.0.1", site.port, ae_title=site.ae_title)
    association.bind(evt.EVT_DATA_SENT, cut_off)
    assert "Status" not in association.send_c_store(instance)
    wait_until(lambda: not parts[0].exists(), "the part to go")

    service = psutil.Process(site.process.pid)
    service.rlimit(resource.RLIMIT_FSIZE, (3 << 20, resource.RLIM_INFINITY))
    report = site.store([instance], options=["-v", "--required"], check=False).stdout
    assert "OutOfResources" in report
    assert list(spool.iterdir()) == []

    service.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    site.store([instance, instance], options=["--required"])
    [file] = set(spool.iterdir()) - set(spool.glob("*.marker"))
    assert pydicom.dcmread(file) == instance


def test_all_that_was_acknowledged_outlives_a_kill_and_so_does_its_release(start, tmp_path, pacs):
    site = start(ServiceFixture(tmp_path, pacs=pacs.address, quiet_s=3, quiet_unreleased_s=3))
    with sending(site.save(cut_off := new_series()), site.ae_title, site.port):
        site.store(released := new_series())
        site.kill()
    site.start()
    assert site.reach(released, "delivered").images == 8
    assert site.reach(cut_off, "held", "broke off").images == 8  # more slices may have followed
    site.store(cut_off[-1:])
    site.reach(cut_off, "delivered")


def test_a_start_that_cannot_work_ends_with_one_sentence(site, tmp_path):
    ports = ["--port", free_port(), "--http-port", free_port()]
    for arguments, cause in (
        (["--data-dir", tmp_path, *ports[2:], "--port", site.port], "address already in use"),
        (["--data-dir", site.data_dir, *ports], "Another `cinesr serve`"),
        (["--data-dir", tmp_path, *ports, "--host", "192.0.2.1"], "allowed_senders"),
    ):
        done = cinesr("serve", *arguments)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert cause in done.stderr


def test_a_database_that_is_down_makes_the_sender_try_again(start, tmp_path, pacs):
    postgres = start(Postgres())
    site = start(ServiceFixture(tmp_path, pacs=pacs.address, database_url=postgres.url))
    images = new_series()
    site.store(images[:1])
    postgres.stop()
    assert "OutOfResources" in site.store(images, options=["-v"], check=False).stdout
    assert "Cannot use the database" in site.get("/readyz").text
    postgres.start()
    site.store(images)
    site.reach(images, "delivered")
    assert len(list(site.node.spool.folder.glob("*.dcm"))) == 8
