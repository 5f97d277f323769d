"""Pictures of the phantom and the console, made by a real node.

python -m docs.make_pictures docs/images      the two that the README shows (`make picture`)
python -m docs.make_pictures FOLDER --pages   every page instead, wide and narrow, for a look

`--pages` shows the real GE and Siemens studies, so its pictures are never committed. Their pixels
are only doubled, as the layout needs no network.
"""

import argparse
import copy
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from cinesr.node.jobs.states import Action
from cinesr.node.studies.actions import act
from cinesr_cli.demo.run import PHANTOM
from tests.support.layouts import a_series_a_slice
from tests.support.peers import NodeProcess, StoreScp, cinesr, free_port, real_images, wait_until
from tests.support.peers.browser import LAPTOP, NARROW, chromium
from tests.support.synchronous_node import SynchronousNode, series
from tests.support.variants import changed, save


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--pages", action="store_true")
    arguments = options.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        (every_page if arguments.pages else for_the_readme)(arguments.folder, Path(scratch))


def photograph(browser, url, file, viewport, *, full_page=True, **options):
    with browser.new_page(viewport=viewport, reduced_motion="reduce", **options) as page:
        page.goto(url)
        if page.locator("[data-cine]").count():
            page.locator("[name=frameShown]").get_by_text("/").wait_for()
        page.screenshot(path=file, full_page=full_page)


def for_the_readme(folder, scratch):
    replace(PHANTOM, noise=25).write(scratch / "phantom")  # muscle is six times the noise
    preview = ["--preview", folder / "before-after.webp"]
    cinesr("enhance", scratch / "phantom", scratch / "sr", *preview).check_returncode()
    console_picture(folder, scratch)


def console_picture(folder, scratch):
    save(a_series_a_slice(PHANTOM.datasets()), scratch / "slices")
    with (
        StoreScp(scratch / "pacs") as pacs,
        NodeProcess(scratch / "node", pacs=pacs) as node,
        chromium() as browser,
    ):
        node.send(scratch / "slices")
        node.wait_for("delivered", PHANTOM.slices)
        url, size = f"{node.url}/studies/1", {"width": 1366, "height": 868}
        photograph(browser, url, folder / "console.png", size, full_page=False, color_scheme="dark")


def every_page(folder, scratch):
    down = f"RESEARCH@127.0.0.1:{free_port()}"
    config = f'[[destinations]]\nname = "research"\naddress = "{down}"\nfrom_ae_titles = ["TRIAL"]'
    research = {"name": "research", "address": down, "from_ae_titles": ["TRIAL"]}
    login = {"username": "Night Desk", "password": "pictures"}
    options = {"config": config, "env": {"CINESR_HTTP_PASSWORD": "pictures"}, "ready": "/healthz"}
    with StoreScp(scratch / "pacs") as pacs:
        node = NodeProcess(scratch / "node", "--workers", "0", pacs=pacs, **options)
        sync_node = SynchronousNode(data_dir=node.data_dir, destinations=[research])
        with closing(sync_node.node):
            add_studies(sync_node)
        with node, chromium() as browser:
            wait_until(lambda: "is down" in node.get("/", auth=tuple(login.values())).text)
            studies = (f"/studies/{number}" for number in range(1, 8))
            for path in "/", "/?search=absent", "/status", "/fetch", "/studies/99", *studies:
                for size, viewport in ("wide", LAPTOP), ("narrow", NARROW):
                    file = folder / f"{''.join(filter(str.isalnum, path)) or 'list'}-{size}.png"
                    photograph(browser, node.url + path, file, viewport, http_credentials=login)


def add_studies(sync_node):
    for study in "validation/SCD0000401", "test/siemens-3t":
        sync_node.run(
            [file.read_bytes() for file in sorted((real_images() / study).rglob("*.dcm"))]
        )
    holed = a_series_a_slice(series(6, 20, seed=3))
    sync_node.run(holed[:26] + holed[27:60] + holed[80:])
    sync_node.run(wrong := series(seed=4, PatientName="Phantom^Wrong"))
    sync_node.run(changed(copy.deepcopy(wrong), PatientID="RIGHT-4", PatientName="Phantom^Right"))
    act(sync_node.node, 4, Action.WITHDRAW, "the console")
    sync_node.run(
        series(seed=6) + series(seed=6, series_number=2, ProtocolName="Second"), calling_ae="TRIAL"
    )
    act(sync_node.node, 6, Action.CANCEL, "the console")
    sync_node.run(series(seed=7, SeriesDescription="4CH cine"))


if __name__ == "__main__":
    main()
