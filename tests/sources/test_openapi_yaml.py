"""A spec's YAML is read as YAML 1.2, and as leniently as specs are published."""

import pytest

from hermes_actors._sources.api.openapi.document import Document
from hermes_actors._sources.api.openapi.parsing import Unmappable

BOMB = "[&a0 [x], " + "".join(f"&a{n + 1} [{f'*a{n}, ' * 9}], " for n in range(30)) + "]"


def read(text):
    return Document(f"openapi: 3.1.0\nx: {text}\n".encode()).root["x"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[no, 12:30, 2020-01-01, 010, '1']", ["no", "12:30", "2020-01-01", "010", "1"]),
        ("[+1, .5, 1e3, True, ~, !!int '3', !!str 3]", [1, 0.5, 1000.0, True, None, 3, "3"]),
        ("{200: a, null: b, [c]: d, '<<': e}", {"200": "a", "null": "b", "<<": "e"}),
        ("{a: 1, a: 2, a: 3}", {"a": 3}),
        ("[!!binary aGk=, !!set {a}]", ["aGk=", {"a": None}]),
        ("[&a {b: 1, c: 2}, {<<: *a, c: 3}]", [{"b": 1, "c": 2}, {"c": 3, "b": 1}]),
        ("[&a {b: 1, b: 2}, {<<: *a}]", [{"b": 2}, {"b": 2}]),
    ],
)
def test_values(text, value):
    assert repr(read(text)) == repr(value)


def test_250_levels_are_read():
    assert str(read("[" * 249 + "]" * 249)).count("[") == 249


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[" * 250 + "]" * 250, "line 2: nested more than 250 levels"),
        (BOMB, "line 2: YAML aliases expand to over"),
        ("&a [*a]", "x: is an alias that holds itself"),
        ("a: b", "line 2: invalid YAML"),
    ],
    ids=["deep", "bomb", "circle", "syntax"],
)
def test_refusals(text, why):
    with pytest.raises(Unmappable, match=why):
        read(text)
