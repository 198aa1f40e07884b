"""Conditions on arguments, as a file states them."""

import json

import pytest
import yaml

from hermes_actors import ConfigError, load_config
from hermes_actors._catalog.conditions import Check


def load(rule):
    return load_config({"gateway": {"tools": [], "policies": [{"match": "*"} | rule]}})


def verdicts(condition, values, name="it"):
    (rule,) = load({"arguments": {name: yaml.safe_load(condition)}}).policies
    check = Check(name, rule.arguments[name])
    return [check.passes(it if name != "it" else {"it": it}) for it in values]


NO_TEXT = [None, 5, True, {}, {"a": "b"}, [], [[]], [None]]
# Each has the values that meet it, those that plainly do not, and those that cannot be told.
CASES = {
    "{under: /data/bot/}": (
        [
            "/data/bot",
            "/data/bot/a b.txt",
            "//data/./bot//x/../y",
            "/data/bot/50%",
            ["/data/bot/a"],
        ],
        ["/data/bot2/a", "/data/bot/../a", "/data", "/", "/data/bot/a/../../../etc/passwd"],
        [
            *("data/bot/a", "~/a", "", "file:///data/bot/a", "/data/bot/\0", "/DATA/Bot/a"),
            *("/data/bot/.. ", '/data/bot/.."', "/data/bot/..\\x", "/data/bot/%2e%2e/x"),
            *(["/data/bot/a", "/etc"], '["/etc"]', "/data/bot/" + "a" * 70_000, *NO_TEXT),
        ],
    ),
    "{under: [docs, /srv]}": (["docs/a", "./docs", "/srv/a"], ["src/a", "/docs/a"], ["../docs/a"]),
    "{domain: [Example.com, '*.example.org', bücher.de]}": (
        [
            *("a@example.com", "A.b+c@EXAMPLE.COM.", "Ada L <a@example.com>", "example.com"),
            *(
                '"L, Ada" <a@example.com>; b@x.example.org',
                "https://example.com:8443/@ada?b=evil.com",
            ),
            *("wss://a.b.example.org#x", "a@xn--bcher-kva.de", "Zoë <z@example.com>"),
        ],
        [
            *("a@example.com.evil.com", "a@evilexample.com", "a@sub.example.com", "a@example.org"),
            *("https://evil.com/example.com", "http://127.0.0.1/"),
        ],
        [
            *(
                "https://example.com@evil.com",
                "https://evil.com@example.com",
                "a@example.com@evil.com",
            ),
            *(
                "https://example.com\\@evil.com",
                "https://example.com/\\evil.com",
                "//evil.com",
                "example.com/x,m@evil.com",
                "https://example.com/x,m@evil.com",
                "example.com#@evil.com",
                "evil.com#@example.com",
                "https://evil.com#@example.com",
                "evil.com/ <a@example.com>",
            ),
            *(
                "a@example.com, b@evil.com",
                "a@example.com\nBcc: b@evil.com",
                "b%evil.com@example.com",
            ),
            *(
                "b@evil.com <a@example.com>",
                "a@example.com (b@evil.com)",
                '"b@evil.com"@example.com',
            ),
            *(
                "file://example.com/etc",
                "mailto:a@example.com?cc=b",
                "a@examp\u212ae.com",
                "",
                *NO_TEXT,
            ),
        ],
    ),
    "{one_of: [main, 1]}": (
        ["main", 1, 1.0, ["main", 1]],
        ["Main", "1", 2],
        [True, None, ["main", 2]],
    ),
    "{one_of: [false]}": ([False], [True], [0, "false"]),
    "{matches: 'a|b.*'}": (["a", "bcd"], ["ab", "cb", ""], ["a\n", "b\nc", "\ud800", *NO_TEXT]),
    "{matches: '(a+)+b'}": (["aab"], ["a" * 50_000], []),
    "{min: 0, max: 100}": ([0, 100, 99.5], [-1, 100.5, 10**400], ["5", True, float("nan"), None]),
}


@pytest.mark.parametrize("condition", CASES)
def test_what_cannot_be_told_passes_neither_a_condition_nor_its_opposite(condition):
    meeting, failing, unclear = CASES[condition]
    values = [*meeting, *failing, *unclear]
    for text, passing in (condition, meeting), (f"{{not: {condition}}}", failing):
        passed = [it for it, verdict in zip(values, verdicts(text, values), strict=True) if verdict]
        assert json.dumps(passed) == json.dumps(passing)


def test_a_schema_sees_a_list_whole():
    assert verdicts("{schema: {type: array, maxItems: 1}}", [[1], [1, 2], 1]) == [
        True,
        False,
        False,
    ]


def test_only_an_optional_argument_may_be_missing():
    calls = [{}, {"cc": None}, {"cc": []}, {"cc": "b@evil.com"}, {"CC": "b@evil.com"}]
    assert verdicts("{domain: example.com}", calls, "cc") == [False] * 5
    assert verdicts("{domain: a.com, optional: true}", calls, "cc") == [True] * 3 + [False] * 2


def test_a_dot_leads_into_objects_and_lists():
    good, bad = {"path": "/a/x"}, {"path": "/b"}
    passing = [{"edits": good}, {"edits": [good, good]}, {"edits.path": "/a/x"}]
    failing = [{"edits": it} for it in ([good, bad], [good, {}], [], "/a/x", good | {"Path": "/b"})]
    failing += [{"edits.path": "/a/x", "edits": bad}, {"edits": good, "Edits": bad}]
    assert verdicts("{under: /a}", passing + failing, "edits.path") == [True] * 3 + [False] * 7


@pytest.mark.parametrize(
    ("rule", "told"),
    [
        ("{arguments: {a: /data}}", "expected a condition"),
        ("{arguments: {a: {undr: /data}}}", "did you mean `under`"),
        ("{arguments: {a: {optional: true}}}", "needs one of"),
        ("{arguments: {a: {under: []}}}", "is empty"),
        ("{arguments: {a: {under: /data/*}}}", "expected a folder"),
        ("{arguments: {a: {domain: 'https://a.com'}}}", "expected a domain"),
        ("{arguments: {a: {matches: '(?!a)b'}}}", "is not valid"),
        ("{arguments: {a: {schema: {type: text}}}}", "is not valid"),
        ("{arguments: {a: {min: 2, max: 1}}}", "no call would pass"),
        ("{arguments: {a: {not: {schema: {}}}}}", "`not` of its own"),
        ("{arguments: {}}", "is empty"),
        ("{otherwise: approval}", "add those"),
        ("{agents: []}", "is empty"),
        ("{agents: [a], max_concurrency: 1}", "the same for all agents"),
        ("{rate: 20}", "expected a rate"),
        ("{rate: 0/min}", "use `deny`"),
    ],
)
def test_a_mistake_in_a_rule_is_fatal(rule, told):
    with pytest.raises(ConfigError, match=told):
        load(yaml.safe_load(rule))


def test_a_rate_is_read_as_people_write_it():
    (rule,) = load({"rate": ["10/s", "1,000 per Day", "5/15min", "20 an hour"]}).policies
    assert [(it.count, it.seconds) for it in rule.rate] == [
        (10, 1),
        (1000, 86400),
        (5, 900),
        (20, 3600),
    ]
