"""Reading the manual: its pages, code blocks and tables."""

import re

from tests.support.peers import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


def text_of(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return [code for kind, code in _FENCED.findall(text_of(page)) if kind == language]


def prose(page):
    return _FENCED.sub("", text_of(page))


def spans(text):
    """What stands in backticks."""
    return [" ".join(each.split()) for each in re.findall(r"`([^`]+)`", text)]


def tables(page, after=""):
    """By heading, the rows of the table beneath it, each as a list of cells."""
    found, text = {}, prose(page)
    text = text[text.index(after) :]
    for heading, body in re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", text, re.M):
        if rows := re.findall(r"^\|(.*)\|$", body, re.M)[2:]:
            found[heading] = [[cell.strip() for cell in row.split("|")] for row in rows]
    return found
