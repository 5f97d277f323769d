"""The console in real Chromium. All tests share one node, so each sends a study of its own."""

import base64
import copy
import re
from contextlib import contextmanager
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from cinesr.node.studies import detail, listing
from cinesr.node.tasks.slice_files import view_slice
from cinesr.phantom import Phantom
from cinesr.preview import zoomed
from tests.support.layouts import a_series_a_slice
from tests.support.peers import Orthanc, wait_until
from tests.support.peers.browser import LAPTOP, NARROW, chromium
from tests.support.scripted_pacs import ScriptedPacs
from tests.support.service_fixture import ServiceFixture, new_series
from tests.support.variants import changed

expect.set_options(timeout=60_000)
LOGIN = {"username": "Night Desk", "password": "shared secret"}
BOTH = {"calling": "TRIAL"}  # a sender whose series go to both destinations
IDENTITY = "PatientID", "PatientName", "AccessionNumber", "StudyInstanceUID", "StudyDate"


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def pacs():
    with ScriptedPacs() as running:
        yield running


@pytest.fixture(scope="module")
def research():
    """A destination that is down, and has never been up, unless a test starts it."""
    return ScriptedPacs(ae_title="RESEARCH")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("archive")) as running:
        yield running


@pytest.fixture(scope="module")
def site(tmp_path_factory, pacs, research, archive):
    other = {"name": "research", "address": research.address, "from_ae_titles": ["TRIAL"]}
    settings = {"pacs": pacs.address, "destinations": [other], "fetch_from": archive.address}
    env = {"CINESR_HTTP_PASSWORD": LOGIN["password"]}
    with ServiceFixture(tmp_path_factory.mktemp("site"), env=env, **settings) as running:
        yield running
        assert "Traceback" not in running.log


@contextmanager
def visitor(browser, site, **options):
    """Fails its test on a script's error, and on any request that leaves the node."""
    usual = {"viewport": LAPTOP, "http_credentials": LOGIN, "reduced_motion": "reduce"}  # paused
    faults = []

    def note(line):
        if line.type == "error" and "Failed to load resource" not in line.text:
            faults.append(line.text)

    with browser.new_page(base_url=site.url, **usual | options) as page:
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", note)
        page.on("request", lambda asked: asked.url.startswith(site.url) or faults.append(asked.url))
        yield page
    assert not faults


@pytest.fixture
def page(browser, site):
    with visitor(browser, site) as opened:
        yield opened


@pytest.fixture(scope="module")
def played(site):
    """A delivered study for the player: 4 slices of 6 phases, each slice a series."""
    images = Phantom(4, 6, (64, 64), acquired=(48, 48), seed=10_000).datasets()
    changed(images, WindowCenter=2100, WindowWidth=4858)
    site.store(a_series_a_slice(images))
    return reach(site, images, "delivered")


def reach(site, images, verdict):
    """Waits for the verdict on the study of `images`, and returns the study."""

    def reached():
        found = listing.list_studies(site.node, search=images[0].StudyInstanceUID).studies
        ours = (one for one in found if one.patient_id == images[0].PatientID)
        return next((one for one in ours if one.verdict == verdict), None)

    return wait_until(reached, verdict, timeout=90)


def visit(page, study):
    page.goto(f"/studies/{study.id}")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def confirm(page, action):
    button(page, action).click()
    button(page, f"Yes, {action.lower()}").click()


def verdict(page):
    return page.locator("#summary .pill")


def at(page, destination):
    return page.locator(f"[data-destination={destination}]")


def sent(pacs, images):
    study_uid = images[0].StudyInstanceUID
    return [image for image in list(pacs.stored.values()) if image.StudyInstanceUID == study_uid]


def shown(page, name):
    return page.locator(f"[name={name}Shown]")


def play(page, study, slice_number=None):
    visit(page, study)
    expect(shown(page, "frame")).to_contain_text("1 /")
    if slice_number:
        page.locator("[name=slice]").fill(str(slice_number))
        expect(shown(page, "slice")).to_contain_text(f"{slice_number} /")


def picture(page):
    address = page.locator("canvas").evaluate("canvas => canvas.toDataURL()")
    png = base64.b64decode(address.partition(",")[2])
    return np.asarray(Image.open(BytesIO(png)).convert("L"), float)


def likeness(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def has_moved(before, after, down, across):
    """Whether the left panel shows what it did, that many pixels away."""
    inside = np.s_[40:-40, 40 : before.shape[1] // 2 - 40]
    return np.abs(np.roll(before, (down, across), (0, 1)) - after)[inside].mean() < 0.1


def test_a_siemens_study_is_one_row_that_leads_to_what_the_pacs_has(site, pacs, page):
    images = a_series_a_slice(new_series(slices=6, PatientName="Müller^Åsa", StudyDate="20240229"))
    localiser = new_series(slices=1, SeriesDescription="4CH cine", series_number=20)
    changed(localiser, **{name: images[0][name].value for name in IDENTITY})
    page.goto("/")
    site.store(changed(images + localiser, SpecificCharacterSet="ISO_IR 192"))
    row = page.locator("tbody tr", has_text="Müller, Åsa")
    expect(row.locator(".line")).to_have_text(["short axis: 6 of 6 slices in pacs"])  # no reload
    expect(row).to_contain_text(re.compile(f"2024-02-29.*{images[0].Manufacturer}"))
    expect(row.get_by_text("4CH cine")).to_be_hidden()
    row.get_by_text("1 series skipped").click()
    expect(row.get_by_text("4CH cine")).to_be_visible()

    for text in "åSA ülle", "MULLER", sent(pacs, images)[0].SeriesInstanceUID:
        page.get_by_role("searchbox").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(1)
    row.get_by_role("link").click()
    in_pacs = sorted({(one.SeriesNumber, one.SeriesDescription) for one in sent(pacs, images)})
    rows = [re.compile(rf"{number}\s*{name}\s*4") for number, name in in_pacs]
    expect(at(page, "pacs").locator("tbody tr")).to_have_text(rows)
    assert len(rows) == 6
    expect(page.locator("#sources")).to_contain_text(re.compile(r"default \w{12}, denoise"))

    expect(shown(page, "slice")).to_have_text("3 / 6")
    assert page.locator("canvas").count() == button(page, "Resend").count() == 1
    for control in page.locator("#player").locator("canvas, button, input").all():
        expect(control).to_be_in_viewport(ratio=1)

    offers = len(pacs.offers)
    button(page, "Resend").click()
    wait_until(lambda: len(pacs.offers) == offers + 24)
    asked = page.locator(".timeline li", has_text="Resend was asked for by Night Desk")
    expect(asked).to_contain_text("series 1\N{EN DASH}6")  # one entry for all of them

    page.goto(f"/jobs/{reach(site, images, 'delivered').stacks[0].job_ids[4]}")
    expect(page.locator(".caption")).to_have_text("Slice 5 of 6 · series 5")


def test_one_action_stops_a_wrong_patients_study_and_lists_what_to_remove(site, pacs, page):
    images = a_series_a_slice(new_series(slices=3))
    site.store(images[:8])
    visit(page, reach(site, images, "delivered"))
    confirm(page, "Withdraw")
    expect(verdict(page)).to_have_text("withdrawn")
    expect(page.locator("#where h2")).to_have_text("Remove these series")
    for image in sent(pacs, images):
        expect(at(page, "pacs")).to_contain_text(image.SeriesInstanceUID)

    site.store(images[8:])
    site.reach(images[8:], "held", "withdrawn")
    expect(page.locator("#holds")).to_contain_text("It came after")
    expect(verdict(page)).to_have_text("withdrawn")
    expect(button(page, "Resend")).to_be_disabled()
    assert len(sent(pacs, images)) == 8


def test_images_that_a_pacs_never_confirmed_are_shown_after_a_cancellation(site, pacs, page):
    images = new_series(slices=1)
    pacs.answer = lambda n: "store and abort"
    try:
        site.store(images)
        wait_until(lambda: sent(pacs, images))
        visit(page, reach(site, images, "sending"))
        confirm(page, "Cancel")
        expect(verdict(page)).to_have_text("cancelled")
    finally:
        pacs.answer = lambda n: 0
    expect(at(page, "pacs")).to_contain_text("4 unconfirmed")
    expect(at(page, "pacs")).to_contain_text("Treat them as delivered")
    expect(page.locator("#stacks .line")).to_contain_text("4 images unconfirmed in pacs")


def test_images_that_come_again_under_another_patient_flag_and_link_both(site, pacs, page):
    wrong = new_series(PatientName="Wrong^Walter")
    right = changed(copy.deepcopy(wrong), PatientID="RIGHT-1", PatientName="Right^Rita")
    site.store(wrong)
    visit(page, reach(site, wrong, "delivered"))
    site.store(right)
    expect(verdict(page)).to_have_text("check patient")
    expect(button(page, "Resend")).to_be_disabled()
    differences = [
        re.compile(r"Name\s*Wrong, Walter\s*Right, Rita"),
        re.compile(rf"Patient ID\s*{wrong[0].PatientID}\s*RIGHT-1"),
    ]
    expect(page.locator("#related tbody tr")).to_have_text(differences)
    confirm(page, "Withdraw")
    expect(verdict(page)).to_have_text("withdrawn")

    page.locator("#related").get_by_role("link", name="Right, Rita").click()
    expect(verdict(page)).to_have_text("check patient")
    expect(page.locator("#related")).to_contain_text("Wrong, Walter")
    button(page, "Release").click()
    expect(page.get_by_role("dialog").get_by_role("checkbox")).to_have_count(1)
    expect(page.get_by_role("dialog")).to_contain_text("another patient")
    button(page, "Yes, release").click()
    expect(verdict(page)).to_have_text("delivered")
    assert sum(image.PatientID == "RIGHT-1" for image in sent(pacs, right)) == 8


@pytest.mark.parametrize("destination", ["All destinations", "research"])
def test_a_cancellation_leaves_what_one_destination_has_delivered(site, page, destination):
    site.store(images := new_series(), **BOTH)
    wait_until(lambda: "in pacs" in reach(site, images, "sending").stacks[0].line)
    visit(page, reach(site, images, "sending"))
    page.get_by_label("Destination to act for").select_option(label=destination)
    confirm(page, "Cancel")
    expect(verdict(page)).to_have_text("partly delivered")
    expect(at(page, "pacs").locator(".pill")).to_have_text("delivered")
    expect(at(page, "research").locator(".pill")).to_have_text("cancelled")
    page.goto(f"/?search={images[0].StudyInstanceUID}")
    line = "short axis: 2 of 2 slices in pacs; cancelled for research"
    expect(page.locator("tbody .line")).to_have_text(line)


@pytest.mark.parametrize("layout", [list, a_series_a_slice])
def test_a_missing_phase_is_marked_by_its_time_in_the_slice_that_a_viewer_shows(site, page, layout):
    images = layout(new_series(slices=4, phases=20))
    late = images.pop(20 + 6)  # the second slice by instance number, and the third by position
    site.store(images)
    visit(page, reach(site, images, "incomplete"))
    cells = page.locator('[data-number="2"] i')
    expect(cells).to_have_count(20)
    expect(cells.nth(6)).to_have_class("missing")
    expect(page.locator("i.missing")).to_have_count(1)
    phase = f"phase 7 at {late.TriggerTime:.0f} ms"
    expect(page.locator("#slices")).to_contain_text(f"Slice 2 lacks {phase}")
    expect(page.locator("#holds")).to_contain_text(re.compile(f"(Slice|Series) 2.*{phase}"))
    expect(at(page, "pacs").locator(".pill")).to_have_text("waiting")
    expect(page.locator(".study-body")).not_to_contain_text(re.compile(r"Sending\.|\d mm"))

    site.store([late])
    expect(verdict(page)).to_have_text("delivered")
    expect(page.locator("i.missing")).to_have_count(0)


def test_a_hole_a_withdrawal_and_a_cancellation_each_look_unlike_a_skipped_series(site, page):
    name = {"PatientName": "Alike"}
    studies = {
        "incomplete": a_series_a_slice(new_series(slices=6, **name)),
        "withdrawn": new_series(**name)[1:],
        "cancelled": new_series(**name)[1:],
        "skipped": new_series(SeriesDescription="4CH cine", **name),
    }
    del studies["incomplete"][8:12]
    site.store([image for images in studies.values() for image in images])
    for word, action in ("withdrawn", "Withdraw"), ("cancelled", "Cancel"):
        visit(page, reach(site, studies[word], "incomplete"))
        confirm(page, action)
        expect(verdict(page)).to_have_text(word)
    page.goto("/?search=alike")
    expect(page.locator("tbody .pill")).to_have_text(list(studies)[::-1])
    style = "pills => pills.map(pill => getComputedStyle(pill).backgroundColor)"
    assert len(set(page.locator("tbody .pill").evaluate_all(style))) == 4

    visit(page, reach(site, studies["incomplete"], "incomplete"))
    expect(page.locator(".slice").nth(2)).to_have_text(re.compile("missing"))
    confirm(page, "Release")
    expect(page.locator("#stacks .line")).to_have_text("short axis: 5 of 6 slices in pacs")
    expect(verdict(page)).to_have_text("sent incomplete")


def test_a_connection_test_leaves_one_state_that_follows_the_destination(site, pacs, page):
    page.goto("/status")
    expect(at(page, "research")).to_contain_text("never been reached")
    button_, state = at(page, "pacs").get_by_role("button"), at(page, "pacs").locator(".pill")
    button_.click()
    expect(at(page, "pacs")).to_contain_text(re.compile(r"Today [\d:]+ a C-ECHO worked"))
    pacs.stop()
    try:
        button_.click()
        expect(at(page, "pacs")).to_contain_text(re.compile(r"[\d:]+ a C-ECHO failed.*refused"))
        expect(state).to_have_text("down")
        expect(at(page, "pacs")).to_contain_text("Last reached Today")
    finally:
        pacs.start()
    expect(state).to_have_text("up", timeout=20_000)  # sooner than the node's routine echo
    expect(at(page, "pacs")).not_to_contain_text("refused")
    assert site.log.count("Connection test by Night Desk") == 2


def test_no_action_changes_place_and_a_repeat_is_harmless(site, pacs, page):
    def places():
        return [one.bounding_box() for one in page.locator("#actions button").all()]

    images = new_series()
    pacs.answer = lambda n: 0xA900
    try:
        site.store(images)
        visit(page, study := reach(site, images, "failed"))
    finally:
        pacs.answer = lambda n: 0
    before = places()
    page.route("**/studies/*", lambda route: route.abort())  # so Retry stays on offer
    page.route("**/api/studies/*/*", lambda route: route.continue_())
    button(page, "Retry").dblclick()
    reach(site, images, "delivered")
    button(page, "Retry").click()
    expect(page.locator("#outcome")).to_contain_text("nothing to retry")
    page.unroute_all()

    expect(verdict(page)).to_have_text("delivered")
    assert page.url.endswith(f"/studies/{study.id}")
    expect(button(page, "Cancel")).to_be_disabled()
    assert places() == before
    expect(page.locator(".timeline li", has_text="Retry was asked")).to_have_count(1)


def test_the_numbers_and_the_grid_follow_the_picture_while_slices_arrive(site, page):
    images = a_series_a_slice(new_series(slices=5))
    site.store(images[12:])
    play(page, reach(site, images, "delivered"), slice_number=1)
    expect(page.locator(".caption")).to_have_text("Slice 1 of 2 · series 4")
    before = picture(page)
    site.store(images[:12])
    expect(page.locator(".caption")).to_have_text("Slice 4 of 5 · series 4")
    expect(shown(page, "slice")).to_have_text("4 / 5")
    expect(page.locator("[name=slice]")).to_have_value("4")
    expect(page.locator(".slice[aria-current]")).to_have_attribute("data-number", "4")
    assert np.array_equal(picture(page), before)


def test_the_player_outlasts_a_reprocessing_and_a_restart_with_its_view(site, pacs, page):
    site.store(images := new_series(slices=5))
    play(page, reach(site, images, "delivered"))
    page.locator("[name=zoom]").fill("3")
    page.locator("[name=window]").fill("333")
    before = picture(page)
    with page.expect_response(re.compile(r"/slices/\d+")):
        confirm(page, "Reprocess")
    expect(at(page, "pacs").locator("tbody tr")).to_have_text(
        [re.compile(r"200001\s*SR v2 .*20\s*$", re.S), re.compile(r"100001\s*SR S.*earlier\s*20")]
    )
    assert {one.SeriesNumber for one in sent(pacs, images)} == {100001, 200001}
    expect(page.locator(".message")).to_be_hidden()
    assert likeness(picture(page), before) > 0.999

    site.kill()
    try:
        page.locator("[name=slice]").fill("5")  # which is not fetched ahead
        expect(page.locator(".message")).to_contain_text("does not answer")
        expect(shown(page, "slice")).to_have_text("3 / 5")
        assert likeness(picture(page), before) > 0.999
    finally:
        site.start()
    expect(shown(page, "slice")).to_have_text("5 / 5")
    expect(page.locator(".message")).to_be_hidden()
    expect(page.locator("#offline")).to_be_hidden()
    expect(shown(page, "zoom")).to_have_text("3.0\N{MULTIPLICATION SIGN}")
    expect(shown(page, "window")).to_have_text("333")
    assert 0.3 < likeness(picture(page), before) < 0.999


def test_fingers_pan_in_both_directions_and_pinch(browser, site, played):
    tablet = {"viewport": {"width": 1024, "height": 768}, "has_touch": True, "is_mobile": True}
    with visitor(browser, site, **tablet) as page:
        play(page, played)
        page.locator("[name=zoom]").fill("2")
        assert page.evaluate("scrollY") == 0
        session, box = page.context.new_cdp_session(page), page.locator("canvas").bounding_box()

        def swipe(*fingers):
            for kind, share in ("touchStart", 0), *(("touchMove", n / 4) for n in range(1, 5)):
                points = [
                    {"id": n, "x": box["x"] + x + share * across, "y": box["y"] + y + share * down}
                    for n, (x, y, across, down) in enumerate(fingers)
                ]
                session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

        swipe((120, 150, -30, 0), (180, 150, 30, 0))
        expect(shown(page, "zoom")).to_have_text("4.0\N{MULTIPLICATION SIGN}")
        before = picture(page)
        swipe((150, 200, 12, -24))
        assert not has_moved(before, before, -24, 12)
        wait_until(lambda: has_moved(before, picture(page), -24, 12), "a pan", 20)
        assert page.evaluate("scrollY") == 0


def test_the_keyboard_alone_pans_wipes_and_steps_and_the_wheel_needs_no_click(page, played):
    play(page, played)
    page.locator("canvas").hover()
    zoom = float(page.locator("[name=zoom]").input_value())
    page.mouse.wheel(0, -200)
    wait_until(lambda: float(page.locator("[name=zoom]").input_value()) > 1.3 * zoom, "a zoom", 20)

    for _ in range(30):
        if page.evaluate("document.activeElement.tagName") != "CANVAS":
            page.keyboard.press("Tab")
    before = picture(page)
    page.keyboard.press("Shift+ArrowDown")
    page.keyboard.press("Shift+ArrowLeft")
    assert has_moved(before, picture(page), 24, -24)
    page.keyboard.press("ArrowDown")
    expect(shown(page, "slice")).to_have_text("3 / 4")

    page.keyboard.press(".")
    before = picture(page)
    page.keyboard.press(".")
    changed_at = np.flatnonzero(np.abs(picture(page) - before).max(axis=0)) / before.shape[1]
    assert (changed_at.min(), changed_at.max()) == pytest.approx((0.55, 0.6), abs=0.01)

    level = shown(page, "level").inner_text()
    controls = ["body", "[name=level]", "[name=slice]", "[value=wipe]", "[name=resend]"]
    for frame, control in enumerate(controls, 2):
        page.locator(control).press("ArrowRight")
        expect(shown(page, "frame")).to_have_text(f"{frame} / 6")
    expect(shown(page, "level")).to_have_text(level)
    expect(shown(page, "slice")).to_have_text("3 / 4")
    page.locator("[name=level]").press("ArrowUp")
    expect(shown(page, "level")).not_to_have_text(level)


def test_the_sliders_reach_the_files_window(page, played):
    play(page, played)
    assert float(page.locator("[name=window]").get_attribute("max")) >= 4858
    assert float(page.locator("[name=level]").get_attribute("max")) >= 2100
    button(page, "File's window").click()
    expect(shown(page, "window")).to_have_text("4858")
    expect(shown(page, "level")).to_have_text("2100")


def test_the_picture_is_the_nodes_pixels_in_the_window_that_it_states(site, page, played):
    play(page, played, slice_number=2)
    page.locator("[name=frame]").fill("3")
    expect(shown(page, "frame")).to_have_text("3 / 6")
    for name, value in ("zoom", "1"), ("window", "800"), ("level", "400"):
        page.locator(f"[name={name}]").fill(value)
    slice_ = detail.show_study(site.node, played.id).stacks[0].slices[1]
    view = view_slice(site.node, slice_.job_id, slice_.id)
    original, sr = zoomed(view.source[2], view.result[2].shape), view.result[2]

    def error(panel, expected):
        side = min(panel.shape)
        left = round((panel.shape[1] - side) / 2)
        square = zoomed(panel[:, left : left + side].astype(np.float32), expected.shape)
        difference = square - expected.clip(0, 255)
        return np.abs(difference).mean() if abs(difference.mean()) < 1 else np.inf

    left, right = np.array_split(picture(page), 2, axis=1)
    assert error(left, original * 255 / 800) < 0.7 * min(10, error(left, sr * 255 / 800))
    assert error(right, sr * 255 / 800) < 0.7 * min(10, error(right, original * 255 / 800))
    button(page, "Difference").click()
    expected = 127.5 + 4 * (sr - original) * 255 / 800
    assert error(picture(page), expected) < 0.5 * np.abs(expected - 127.5).mean()

    button(page, "Play").click()
    expect(shown(page, "frame")).not_to_have_text("3 / 6")


def test_a_slice_shows_before_it_has_all_come_and_is_fetched_once(page, played):
    asked, finished = [], []
    page.on("request", lambda request: "/slices/" in request.url and asked.append(request))
    for end in "requestfinished", "requestfailed":  # Chromium calls a stream that was read aborted
        page.on(end, lambda request: finished.append(request))
    play(page, played)  # the second, and then its neighbours
    wait_until(lambda: page.wait_for_timeout(50) or len(set(asked) & set(finished)) == 3)
    phase_bytes = 2 * (64**2 + 96**2)
    slow = {"offline": False, "latency": 0, "uploadThroughput": -1}
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send("Network.emulateNetworkConditions", slow | {"downloadThroughput": 2 * phase_bytes})
    page.locator("[name=frame]").fill("4")
    page.locator("[name=slice]").fill("4")
    expect(shown(page, "slice")).to_have_text("4 / 4")
    assert asked[3] not in finished
    expect(shown(page, "frame")).to_have_text("4 / 6")

    wait_until(lambda: page.wait_for_timeout(50) or asked[3] in finished)
    assert asked[3].response().headers["cache-control"] == "no-store"  # no pixels on a PC's disk
    for number in 1, 2, 3, 4:
        page.locator("[name=slice]").fill(str(number))
        expect(shown(page, "slice")).to_have_text(f"{number} / 4")
    assert len(asked) == 4


def test_each_page_says_who_is_logged_in_and_a_name_is_required(browser, site, page, played):
    for path in "/", f"/studies/{played.id}", "/status", "/fetch", "/studies/9999":
        page.goto(path)
        expect(page.locator("#user")).to_have_text("Night Desk")
    with page.expect_response(re.compile("/logout")) as answer:
        page.get_by_role("link", name="Log out").click()
    assert answer.value.status == 401
    for name in "", " ":
        with visitor(browser, site, http_credentials=LOGIN | {"username": name}) as nameless:
            assert nameless.goto(f"/studies/{played.id}").status == 401


def test_a_study_is_fetched_from_the_pacs_by_its_accession_number(site, archive, page):
    archive.know(site)
    archive.upload(new_series(AccessionNumber="PRIOR-7"))
    page.goto("/?search=PRIOR-7")
    page.get_by_role("link", name="Ask the PACS").click()
    button(page, "Fetch").click()
    expect(page.locator("#fetched")).to_contain_text("Fetched 1 series (8 images)")
    page.get_by_role("link", name="Show the study").click()
    expect(page.locator("tbody .pill")).to_have_text("delivered")

    page.goto("/fetch?accession=UNKNOWN")
    button(page, "Fetch").click()
    expect(page.locator("main")).to_contain_text("The PACS has no study")


def test_markup_in_a_header_stays_text_and_fits_a_phone(site, page):
    header = {
        "SeriesDescription": "<script>document.title='run'</script>SAx",
        "PatientName": "<img><!--" + "W" * 30,
        "AccessionNumber": '"><b>&amp;',
        "ManufacturerModelName": "{{ 7 }}<i>" + "W" * 40,
    }
    site.store(images := new_series(**header))
    study = reach(site, images, "delivered")
    page.set_viewport_size(NARROW)
    for path in f"/studies/{study.id}", "/status", "/?search=%22%3E%3Cb%3E%26amp%3B":
        page.goto(path)
        for text in list(header.values())["?" in path :] if path != "/status" else ():
            expect(page.locator("main")).to_contain_text(text)
        assert page.locator("main img, main script").count() == 0
        assert page.locator("html").evaluate("html => html.scrollWidth") == NARROW["width"]
    expect(page.get_by_role("searchbox")).to_have_value(header["AccessionNumber"])
