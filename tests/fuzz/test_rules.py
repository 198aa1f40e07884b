"""A rule that loads can judge any call, and a rate or a time is read as typed or is refused."""

import re
from contextlib import suppress

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import ConfigError, load_config
from hermes_actors._catalog.conditions import Check
from hermes_actors._cli.history import duration, point_in_time
from tests.fuzz.mutating import ODD_TEXTS, ODD_VALUES, examples, joined, mutations, typos

pytestmark = pytest.mark.slow

CONDITIONS = [
    {"under": ["/data", "notes"], "not": {"under": "/data/keys"}},
    {"domain": ["example.com", "*.example.org"], "optional": True},
    {"domain": "example.com"},
    {"one_of": ["a", 1, True]},
    {"matches": "[a-z]+"},
    {"min": 0, "max": 9.5},
    {"schema": {"type": "object", "properties": {"a": {"pattern": "^a"}}, "required": ["a"]}},
]
SETTINGS = [
    *("${EMPTY}", ",", "[]", "*.", "@", "(", "a)|(b", "(?x)a#", "(?i)a", "a{99999}", "\\p{L}{300}"),
    *({"$ref": "#"}, {"not": {"$ref": "#"}}, {"format": "regex"}, {"multipleOf": 1e-300}),
]
PIECES = [*"/\\.@:%<>\"', \n?#*a", "..", "/data", "example.com", "https://", "%2e", "\ud800"]
ARGUMENTS = st.sampled_from([*ODD_VALUES, 10**400, float("nan")]) | joined(PIECES, 8)


def rule_with(home, **keys):
    rules = {"policies": [{"match": "*", **keys}]}
    environ = {"HOME": str(home), "EMPTY": ""}
    return load_config({"gateway": rules}, environ=environ).policies[0]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rules")


@examples(200)
@given(mutations(CONDITIONS, values=SETTINGS, most=2), st.lists(ARGUMENTS, max_size=5))
def test_a_condition_that_loads_gives_a_verdict(folder, typed, values):
    try:
        condition = rule_with(folder, arguments={"a": typed}).arguments["a"]
    except ConfigError:
        return
    check = Check("a.b", condition)
    assert not str(check).endswith(("be ", "not "))
    for value in values:
        for arguments in ({"a": value}, {"a": {"b": value}}, {"a": [{"b": [value]}]}):
            assert check.passes(arguments) in (True, False)


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ({"domain": "${EMPTY}"}, "expected a domain"),
        ({"matches": "(?x)a # Its comment would swallow our anchor."}, "is not valid"),
        ({"schema": {"requried": ["b"]}}, "requried"),
        ({"schema": {"properties": {"b": {"maxLenght": 3}}}}, "maxLenght"),
        ({"schema": {"format": "emial"}}, "emial"),
    ],
)
def test_a_condition_that_could_not_be_enforced_is_refused(folder, condition, cause):
    with pytest.raises(ConfigError, match=cause):
        rule_with(folder, arguments={"a": condition})


@pytest.mark.parametrize("condition", CONDITIONS)
def test_the_unchanged_conditions_load(folder, condition):
    assert rule_with(folder, arguments={"a": condition}).arguments


def test_a_decimal_comma_does_not_multiply_a_rate(folder):
    assert rule_with(folder, rate="1,500/s").rate[0].count == 1500
    with pytest.raises(ConfigError, match="expected a rate"):
        rule_with(folder, rate="1,5/s")


def test_a_duration_has_the_units_of_a_rate():
    assert list(map(duration, ["5m", "5 min", "1.5 hours", "2days"])) == [300, 300, 5400, 172800]


NUMBERS = [*"0159,_. /-e", "000", "per", "an", "s", "m", "min", "hours", "D", "²", "٣", "9" * 5000]


@examples(100)
@given(typos(st.sampled_from(["20/hour", "1,000 per day", "5/15min"]), NUMBERS))
def test_a_rate_is_never_more_than_was_typed(folder, text):
    with suppress(ConfigError):
        [rate] = rule_with(folder, rate=text).rate
        whole = re.match(r"\d+([,_]\d{3})*", text.strip())[0]
        assert (rate.count, rate.seconds > 0) == (int(re.sub("[,_]", "", whole)), True)


TIMES = ["90m", "1.5 hours", "0", "2026-03-01", "0001-01-01T00:00", "9999-12-31T23:59-23:59"]


@examples(100)
@given(typos(st.sampled_from(TIMES), [*NUMBERS, *"T:+ZW", *ODD_TEXTS]))
def test_a_time_is_a_number_or_a_usage_error(text):
    for read in (duration, point_in_time):
        with suppress(typer.BadParameter):
            assert abs(read(text)) < 1e12
