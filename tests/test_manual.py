import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def linked(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    return {(page.parent / target).resolve() for target in targets}


def test_every_link_leads_to_a_file():
    assert [(page.name, to) for page in PAGES for to in linked(page) if not to.exists()] == []


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= linked(PAGES[0])
