"""The console in real Chromium."""

import re
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cinesr.phantom import Phantom
from tests.peers import wait_until
from tests.peers.browser import NARROW, WIDE, chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, site):
    """Fails its test on a script's error, and on any request that leaves the node."""
    node, faults = site[0], []
    with browser.new_page(base_url=node.url, viewport=WIDE) as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda asked: asked.url.startswith(node.url) or faults.append(asked.url))
        yield page
    assert not faults


def phantom_files(folder, seed, **header):
    folder.mkdir(exist_ok=True)
    images = Phantom(3, 6, (64, 64), acquired=(48, 48), seed=seed).datasets()
    for number, image in enumerate(images):
        image.update(header)
        image.save_as(folder / f"{number:02}.dcm", enforce_file_format=True)
    return sorted(folder.iterdir())


def job_page(page, node, seed):
    [job] = node.jobs(search=f"PHANTOM-{seed}")
    page.goto(f"/jobs/{job['id']}")
    return page.locator("#summary .pill")


def picture(page):
    screenshot = page.locator("canvas").screenshot()
    return np.asarray(Image.open(BytesIO(screenshot)).convert("L"), float)[60:]  # below the labels


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_find_a_job_play_it_resend_it_and_see_it_reach_the_pacs(site, page, tmp_path):
    node, pacs = site
    page.goto("/")
    node.send(*phantom_files(tmp_path / "other", 1), *phantom_files(tmp_path / "wanted", 2))
    expect(page.locator("tbody .pill.delivered")).to_have_count(2)  # with no reload

    page.get_by_role("searchbox").fill("acc-2")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.locator("tbody tr").click()
    expect(page.locator("#summary")).to_contain_text("PHANTOM-2")
    expect(page.locator(".phases i")).to_have_count(3 * 6)

    frame = page.locator("[name=frameShown]")
    expect(frame).to_have_text(re.compile("/ 6"))
    expect(frame).not_to_have_text(frame.inner_text())  # it plays by itself
    page.locator("[name=frame]").fill("0")
    diastole = picture(page)
    original, sr = np.hsplit(diastole, 2)
    assert likeness(original, sr) > 0.95
    assert np.abs(original - sr).mean() > 0.2

    page.locator("canvas").press("ArrowRight")
    page.get_by_role("button", name="Next frame").click()
    expect(frame).to_have_text("3 / 6")
    later_original, later_sr = np.hsplit(picture(page), 2)
    assert likeness(later_original, later_sr) > 0.95 > likeness(later_original, sr)  # in step

    pacs.clear()
    page.get_by_role("button", name="Resend").click()
    pacs.wait_for(18)
    assert {image.PatientID for image in pacs.datasets()} == {"PHANTOM-2"}
    expect(page.locator(".timeline")).to_contain_text("Resend was asked for by the console")
    expect(page.locator("#summary .pill")).to_have_text("delivered")


def test_each_control_of_the_player_changes_what_it_should(site, page, tmp_path):
    node, _ = site
    node.send(*phantom_files(tmp_path / "in", 3))
    page.emulate_media(reduced_motion="reduce")  # starts paused
    expect(job_page(page, node, 3)).to_have_text("delivered")
    page.locator(".phases").first.click()
    expect(page.locator("[name=sliceShown]")).to_have_text("1")
    first = picture(page)

    page.locator("canvas").press("ArrowDown")
    expect(page.locator("[name=sliceShown]")).to_have_text("2")
    second = picture(page)
    assert likeness(first, second) < 0.97

    page.locator("[name=level]").press("End")
    assert picture(page).mean() < second.mean() / 4
    page.get_by_role("button", name="Reset view").click()
    page.locator("[name=window]").press("End")
    assert picture(page).std() < second.std() / 2
    page.get_by_role("button", name="Reset view").click()
    page.locator("[name=zoom]").press("Home")
    assert likeness(picture(page), second) < 0.7

    page.get_by_text("Wipe").click()
    box = page.locator("canvas").bounding_box()
    middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    before = picture(page)
    page.mouse.move(*middle)
    page.mouse.down()
    page.mouse.move(middle[0] + 150, middle[1])
    page.mouse.up()
    changed = np.flatnonzero(np.abs(picture(page) - before).max(axis=0)) - box["width"] / 2
    assert -20 < changed.min() < changed.max() < 170
    assert len(changed) > 140

    page.get_by_text("Difference", exact=True).click()
    assert np.median(picture(page)[:, 450:700]) == pytest.approx(128, abs=12)


def test_a_hole_shows_in_the_grid_which_fills_when_the_image_comes(site, page, tmp_path):
    node, _ = site
    *most, last = phantom_files(tmp_path / "in", 4)
    node.send(*most)
    state = job_page(page, node, 4)
    expect(state).to_have_text("held")
    expect(page.locator("#summary .note").first).to_contain_text("5 of")
    expect(page.locator(".phases i.missing")).to_have_count(1)

    page.once("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(state).to_have_text("skipped")
    page.get_by_role("button", name="Retry").click()
    expect(state).to_have_text("held")

    node.send(last)
    expect(state).to_have_text("delivered")
    expect(page.locator(".phases i.missing")).to_have_count(0)


def test_markup_in_a_header_stays_text_and_fits_a_phone(site, page, tmp_path):
    node, _ = site
    script = "<script>document.title='run'</script>SAx"
    name = "<img><!--" + "W" * 30
    header = {"SeriesDescription": script, "PatientName": name, "AccessionNumber": '"><b>&amp;'}
    node.send(*phantom_files(tmp_path / "in", 5, **header))
    [job] = wait_until(lambda: node.jobs(search="PHANTOM-5", state="delivered"))
    page.set_viewport_size(NARROW)
    for path in "/", f"/jobs/{job['id']}", "/?search=%22%3E%3Cb%3E%26amp%3B":
        page.goto(path)
        for text in header.values():
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main script:not([src])").count() == 0
        assert page.locator("html").evaluate("html => html.scrollWidth") == NARROW["width"]
    expect(page.get_by_role("searchbox")).to_have_value(header["AccessionNumber"])


def test_the_status_page_shows_the_worker_and_tests_a_destination(site, page):
    node, pacs = site
    page.goto("/status")
    expect(page.locator("main")).to_contain_text("model default")
    page.get_by_role("button", name="C-ECHO").click()
    expect(page.get_by_role("status")).to_contain_text(f"pacs answered at {pacs.address}")
    pacs.kill()
    try:
        page.get_by_role("button", name="C-ECHO").click()
        expect(page.get_by_role("status")).to_contain_text("refused")
    finally:
        pacs.start()
    assert node.log.count("Connection test by the console") == 2
