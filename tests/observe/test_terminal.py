import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._observe.terminal import printable


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("plain\ttext\nnaïve 日本 👩\u200d💻", "plain\ttext\nnaïve 日本 👩\u200d💻"),
        ("\x1b[1;31mred\x1b[0m\x1b[2J\x9b1A", "red"),
        ("\x1b]0;title\x07after", "after"),
        ("\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\", "link"),
        ("\x1bPdata\x1b\\\x1bc\x1b(Bafter", "after"),
        ("\x1b]0;never ends\nnext line", "\\x1b]0;never ends\nnext line"),
        ("one\r\ntwo\rthree", "one\ntwo\\rthree"),
        ("a\x00b\x08c\x7f", "a\\x00b\\x08c\\x7f"),
        ("photo\u202egnp.exe", "photo\\u202egnp.exe"),
        ("half \ud83d", "half \\ud83d"),
        ("\x1b\x1b[0m[31m", "\\x1b[31m"),
    ],
)
def test_sequences_are_dropped_and_controls_are_shown(text, expected):
    assert printable(text) == expected


@given(st.text(st.sampled_from("\x1b[]0;m\x07\\\x9b\x9d\r\n\udc80") | st.characters()))
def test_no_control_is_left(text):
    shown = printable(text)
    assert {c for c in shown if unicodedata.category(c) in ("Cc", "Cs")} <= {"\n", "\t"}
    assert printable(shown) == shown


@pytest.mark.parametrize("unit", ["\x1b]a", "\x9da", "\x1b[1;"])
def test_unfinished_sequences_are_all_shown(unit):
    assert printable(unit * 200_000) == printable(unit) * 200_000
