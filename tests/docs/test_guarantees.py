"""Each promise in docs/guarantees.md names tests, and those tests exist."""

import ast
import re

import pytest

from tests.docs.manual import ROOT, prose

PROMISED = re.search(r"^## What is promised$(.*?)^## ", prose("docs/guarantees.md"), re.M | re.S)[1]
PROMISES = re.split(r"\n\n\*\*", PROMISED)[1:]


def names_in(path):
    return {getattr(node, "name", None) for node in ast.parse(path.read_text()).body}


def test_the_page_has_promises():
    assert len(PROMISES) > 10


@pytest.mark.parametrize("promise", PROMISES, ids=lambda promise: " ".join(promise.split()[:5]))
def test_a_promise_names_tests_that_exist(promise):
    named = re.findall(r"^- \[`(test_\w+)`\]\(\.\./(tests/.*)\)$", promise, re.M)
    assert 0 < len(named) == promise.count("`test_")
    for name, path in named:
        assert name in names_in(ROOT / path)
