"""`cinesr fetch --out`, from Orthanc and from DCMTK's archive."""

import stat
from datetime import date
from types import SimpleNamespace

import pydicom
import pytest
from pydicom import uid

from cinesr.errors import CinesrError
from cinesr.folders import list_files, read_loops
from cinesr.node.settings import Settings
from cinesr_service.fetch import pacs, run
from cinesr_service.fetch.query import Query
from tests.fetch.conftest import study
from tests.support.peers import Orthanc, StoreScp, cinesr, dcmtk, free_port
from tests.support.variants import enhanced


def fetch(archive, out, *queries, on_progress=lambda _: None, **settings):
    settings = Settings(pacs=archive.address, **settings)
    peer = run.choose_pacs(settings)
    return list(run.fetch(settings, peer, queries, out=out, on_progress=on_progress))


def results(outcomes):
    return [outcome.result for outcome in outcomes]


def by_uid(images):
    return {image.SOPInstanceUID: image.PixelData for image in images}


def found_in(folder):
    """As `enhance` and `evaluate` would find them."""
    return by_uid(map(pydicom.dcmread, list_files(folder))) if folder.exists() else {}


def test_only_the_cine_of_a_study_is_fetched_and_only_once(archive, tmp_path):
    out = tmp_path / "out"
    command = ["fetch", "--pacs", archive.address, "--accession", "A1", "--out", out]
    done = cinesr(*command, "--dry-run")
    assert (done.returncode, out.exists()) == (0, False)
    assert '"SAx cine": would fetch 8 images.' in done.stdout

    done = cinesr(*command)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace("[1/1] Study A1 of 2019-03-04, series ", "").splitlines() == [
        '1 "SAx cine": fetched 8 images.',
        '2 "4CH cine": skipped (a long-axis view, by its name).',
        '3 "SAx MOLLI": skipped (a T1 or T2 map, by its name).',
        '4 "SR SAx cine": skipped (already enhanced, by its name).',
        '5 "t2_tse_tra": skipped (not gated to the heartbeat, by one of its images).',
        '6 "Report": skipped (not an MR series).',
        "Fetched 1 series (8 images) of 1 study.",
    ]
    assert found_in(out) == by_uid(archive.cines["A1"])
    assert len(list(read_loops(out))) == 2
    paths = list(out.rglob("*"))
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o600, 0o700}
    assert not any(name in str(path.relative_to(out)) for path in paths for name in ("A1", "P1"))

    times = {path: path.stat().st_mtime_ns for path in paths if path.is_file()}
    done = cinesr(*command, "--all-views")
    assert "Fetched 1 series (4 images) of 1 study. Had 1 series (8 images)" in done.stdout
    assert times == {path: path.stat().st_mtime_ns for path in times}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (Query("A2"), ["A2"]),  # its series has no name
        (Query(patient_id="Pé?4"), ["B1"]),
        (Query(since=date(2019, 3, 5), until=date(2020, 1, 1)), ["A2", "A*"]),
        (Query(since=date(2020, 1, 2)), ["B1"]),
        (Query(patient_id="P2", since=date(2019, 3, 6)), []),
        (Query("A*"), ["A*"]),
        *((Query(text), []) for text in ("*", "A?", "??", "*1", "a1", "A1\\A2", "A1\0", "%")),
        (Query(patient_id="P*"), []),
    ],
    ids=ascii,
)
def test_a_query_finds_its_studies_and_text_stays_text(archive, tmp_path, query, expected):
    outcomes = fetch(archive, tmp_path, query)
    assert found_in(tmp_path) == by_uid(i for name in expected for i in archive.cines[name])
    assert results(outcomes) == (["fetched"] * len(expected) or ["not found"])


def test_a_star_in_a_list_fetches_nothing_more_and_is_reported(archive, tmp_path):
    (listed := tmp_path / "list.csv").write_text("Name,Accession No.\nAnn,*\nBob,B1\n")
    options = ["--accession-list", listed, "--out", tmp_path / "out"]
    done = cinesr("fetch", *options, env={"CINESR_PACS": archive.address})
    assert done.returncode == 1
    assert done.stdout.startswith('The PACS has no study with accession number "*".\n')
    assert found_in(tmp_path / "out") == by_uid(archive.cines["B1"])


@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
def test_a_range_takes_a_date_that_an_anonymiser_spoiled_but_no_undated_study(archive, tmp_path):
    spoiled = archive.upload(study(8, "F1", "20120000"))
    archive.upload(study(9, "F2", ""))
    fetch(archive, tmp_path, Query(since=date(2011, 1, 1), until=date(2012, 12, 31)))
    assert found_in(tmp_path) == by_uid(spoiled)


def test_a_range_is_whole_though_the_pacs_limits_its_answers(start, tmp_path):
    limited = start(Orthanc(tmp_path / "pacs", LimitFindResults=2, DicomAlwaysAllowFind=True))
    for seed in range(5):
        limited.upload(study(seed, f"N{seed}", f"2019030{seed + 1}")[:1])
    settings = Settings(pacs=limited.address)
    client = pacs.Pacs(settings, run.choose_pacs(settings))
    found = client.studies(Query(since=date(2019, 1, 1), until=date(2019, 12, 31)))
    assert sorted(one.accession_number for one in found) == [f"N{seed}" for seed in range(5)]
    for seed in (5, 6):
        limited.upload(study(seed, f"N{seed}", "20190301")[:1])
    with pytest.raises(CinesrError, match="ended a query with status"):
        client.studies(Query(since=date(2019, 3, 1), until=date(2019, 3, 2)))
    client.close()


def test_c_move_takes_over_where_c_get_is_accepted_but_not_allowed(archive, tmp_path):
    outcomes = fetch(archive, tmp_path, Query("A1"), Query("A2"), **vars(archive.mover))
    assert results(outcomes).count("fetched") == 2
    assert found_in(tmp_path) == by_uid(archive.cines["A1"] + archive.cines["A2"])


@pytest.mark.parametrize("options", [[], ["--disable-get"]])
def test_dcmtk_gives_its_cines_by_c_get_or_by_c_move(start, tmp_path, options):
    us = SimpleNamespace(ae_title="CINESR", port=free_port())
    known = [us] if options else []
    dcmqrscp = start(dcmtk.QueryRetrieveScp(tmp_path / "pacs", *options, known=known))
    images = [*study(1, "A1"), enhanced(study(1, "A1", series_number=2))]
    head = study(1, "A1", series_number=3, TriggerTime=None, CardiacNumberOfImages=None)
    (sent := tmp_path / "sent").mkdir()
    for number, image in enumerate(images + head + study(2, "A2")):
        image.save_as(sent / str(number), enforce_file_format=True)
    dcmtk.storescu(dcmqrscp, sent, options=["--required"])
    for expected in ("fetched", "present"):
        outcomes = fetch(dcmqrscp, tmp_path / "out", Query("A1"), port=us.port)
        assert results(outcomes) == [expected, expected, "skipped"]
    assert found_in(tmp_path / "out") == by_uid(images)
    if options:
        with pytest.raises(CinesrError, match="does not know where OTHER is"):
            fetch(dcmqrscp, tmp_path / "more", Query("A2"), ae_title="OTHER", port=us.port)
        with pytest.raises(CinesrError, match=r"address already in use.*--ae-title and a --port"):
            fetch(dcmqrscp, tmp_path / "more", Query("A2"), port=dcmqrscp.port)


def test_images_come_as_they_are_stored_with_what_a_scanner_files_among_them(archive, tmp_path):
    images = study(5, "C1", "20100101")
    images[1].compress(uid.RLELossless, generate_instance_uid=False)
    images[2].SOPClassUID = uid.SecondaryCaptureImageStorage
    images[2].file_meta.MediaStorageSOPClassUID = uid.SecondaryCaptureImageStorage
    archive.upload(images)
    assert results(fetch(archive, tmp_path, Query("C1"))) == ["fetched"]
    assert found_in(tmp_path) == by_uid(images)


def test_a_partial_series_is_named_kept_from_readers_and_completed_by_a_rerun(archive, tmp_path):
    images = archive.upload(study(6, "D1", "20100101"))
    last = images[-1].SOPInstanceUID.encode()
    files = (file for file in (archive.folder / "storage").glob("??/??/*"))
    [file] = (file for file in files if last in file.read_bytes())
    away = file.rename(file.with_suffix(".away"))
    done = cinesr("fetch", "--pacs", archive.address, "--accession", "D1", "--out", tmp_path)
    assert (done.returncode, done.stderr) == (1, "")
    assert " of its 8 images came; the PACS " in done.stdout
    assert "run it again for the rest" in done.stdout
    assert found_in(tmp_path) == {}
    away.rename(file)
    assert results(fetch(archive, tmp_path, Query("D1"))) == ["fetched"]
    assert found_in(tmp_path) == by_uid(images)


def test_a_rerun_after_a_break_asks_only_for_the_rest(archive, tmp_path):
    def break_off(progress):
        if progress.images_done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fetch(archive, tmp_path, Query("B1"), on_progress=break_off)
    assert found_in(tmp_path) == {}
    seen = []
    fetch(archive, tmp_path, Query("B1"), on_progress=lambda p: seen.append(p.images_done))
    assert seen == [0, 5, 6, 7, 8]
    assert found_in(tmp_path) == by_uid(archive.cines["B1"])


def test_a_series_that_has_grown_since_is_completed(archive, tmp_path):
    images = study(7, "E1", "20100101")
    for part in (images[:4], images[4:]):
        archive.upload(part)
        assert results(fetch(archive, tmp_path, Query("E1"))) == ["fetched"]
    assert found_in(tmp_path) == by_uid(images)


def test_a_pacs_that_will_not_be_asked_ends_the_fetch_with_one_sentence(archive, start, tmp_path):
    refusing = start(StoreScp(tmp_path / "refusing", "--refuse"))
    (file := tmp_path / "file").touch()
    for address, more, cause in (
        (refusing.address, [], "rejected the association"),
        (start(StoreScp(tmp_path / "storing")).address, [], "does not accept queries"),
        (f"PACS@127.0.0.1:{free_port()}", [], "connection refused"),
        (archive.address, ["--ae-title", "STRANGER"], "knows the AE title STRANGER"),
        (archive.address, ["--out", file], f"Cannot write in {file}"),
        (archive.address, ["--accession", " "], "cannot be empty"),
        ("127.0.0.1:104", [], "--pacs is malformed"),
    ):
        done = cinesr("fetch", "--pacs", address, "--accession", "A2", "--out", tmp_path, *more)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert cause in done.stderr
