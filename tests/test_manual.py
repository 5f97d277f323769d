import re
from pathlib import Path

import pydicom

from cinesr.phantom import Phantom

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def links(page):
    """Each link's file, and its anchor if it has one."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())
    return {((page.parent / (file or page.name)).resolve(), anchor) for file, anchor in targets}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_or_a_heading():
    broken = [
        (page.name, file.name, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md"]
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {file for file, _ in links(PAGES[0])}


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = Phantom(slices=1, phases=4, matrix=(32, 32)).write(tmp_path / "study")
    names = {"frames": [pydicom.dcmread(file).pixel_array for file in files]}
    page = (ROOT / "docs/python-api.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)

    assert len(list(tmp_path.glob("sr-*.dcm"))) == len(list(tmp_path.glob("out/*/*.dcm"))) == 4
    assert len(names["sharp"]) == len(names["found"].paths) == 4
