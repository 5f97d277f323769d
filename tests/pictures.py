"""Pictures of the phantom and the console, made by a real node.

python -m tests.pictures docs/images    the two that the README shows (`make picture`)
python -m tests.pictures FOLDER --all   also every page, wide and narrow, with 0, 1 and 10,000 jobs
"""

import argparse
import tempfile
from pathlib import Path

from cinesr_cli.demo.run import PHANTOM
from tests.crowd import add_old_jobs
from tests.peers import Node, StoreScp, cinesr, wait_until
from tests.peers.browser import NARROW, WIDE, chromium


def main():
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path)
    options.add_argument("--all", action="store_true")
    arguments = options.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        photograph(arguments.folder, Path(scratch), arguments.all)


def photograph(folder, scratch, everything):
    files = PHANTOM.write(scratch / "phantom")
    preview = ["--preview", folder / "before-after.webp"]
    cinesr("enhance", scratch / "phantom", scratch / "sr", *preview).check_returncode()
    with (
        StoreScp(scratch / "pacs") as pacs,
        Node(scratch / "node", pacs=pacs) as node,
        chromium() as browser,
    ):

        def visit(path, viewport, **options):
            page = browser.new_page(viewport=viewport, reduced_motion="reduce", **options)
            page.goto(node.url + path)
            if page.locator("[data-cine]").count():
                page.locator(".message").wait_for(state="hidden")
            return page

        def every_page(name, *paths):
            for path in paths if everything else ():
                for size, viewport in ("wide", WIDE), ("narrow", NARROW):
                    with visit(path, viewport) as page:
                        where = "".join(filter(str.isalnum, path)) or "list"
                        page.screenshot(path=folder / f"{name}-{where}-{size}.png", full_page=True)

        every_page("none", "/", "/status", "/jobs/1")
        if everything:
            node.send(*files[:-3])
            node.wait_for("held")
            every_page("held", "/jobs/1")
        node.send(*files)
        node.wait_for("delivered")
        with visit("/jobs/1", WIDE, color_scheme="dark") as page:
            page.screenshot(path=folder / "console.png", full_page=True)
        if everything:
            every_page("one", "/", "/status", "/jobs/1")
            add_old_jobs(node.data_dir, 9999)
            pacs.stop()
            node.cli("jobs", "resend", 1).check_returncode()
            wait_until(lambda: "is down" in node.get("/").text)
            every_page("many", "/", "/status", "/jobs/1", "/?search=absent")


if __name__ == "__main__":
    main()
