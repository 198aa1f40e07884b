import re

import pytest

from tests.docs.manual import PAGES, ROOT, prose


def links_in(page):
    """Those within the project, each as a path and an anchor."""
    for target in re.findall(r"\]\(([^)]*)\)", prose(page)):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (page.parent / file).resolve() if file else page.resolve(), anchor


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        (path, anchor)
        for path, anchor in links_in(page)
        if not path.exists() or (anchor and anchor not in anchors_of(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    readme = ROOT / "README.md"
    linked = {path for path, _ in links_in(readme)}
    assert {page.resolve() for page in PAGES if page != readme} - linked == set()
