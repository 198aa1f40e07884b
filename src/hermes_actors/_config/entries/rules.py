"""`policies`. A mistake here is fatal: a rule that is skipped lets calls through."""

import json
import posixpath
import re
from typing import Any

from attrs import evolve

from ..._units import SECONDS_IN
from ..models import Condition, Policy, PolicyRule, Rate
from ..reader import Reader, keys_of, missing
from ..syntax.document import Node

CONDITION_KEYS = ("under", "domain", "one_of", "matches", "min", "max", "schema", "not", "optional")
RULE_KEYS = ("match", "name", "agents", "arguments", "otherwise", "rate")

# Each of these is state that a tool keeps for all its callers, so it cannot differ by agent.
_FOR_ALL_AGENTS = ("breaker", "max_concurrency", "mode", "exposure")
# A comma sets off only thousands, so that 1,5 is not taken for 15.
_RATE = re.compile(r"(\d{1,13}(?:[,_]\d{3}){0,3}) *(?:/|per |an? ) *(\d{1,6})? *([a-z]+)")
_DIALECT = "https://json-schema.org/draft/2020-12/schema"
# JSON Schema ignores a keyword that it does not know, so a misspelt one would restrict nothing.
_NO_UNKNOWN_KEYWORDS = {
    "$id": "urn:hermes-actors:rule",
    "$dynamicAnchor": "meta",
    "$ref": _DIALECT,
    "unevaluatedProperties": False,
}
_DOMAIN = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*")


def read_policies(section: Node, reader: Reader) -> tuple[PolicyRule, ...]:
    return tuple(_rule(item, reader) for item in section.items() if item.data != {})


def read_rates(node: Node | None, reader: Reader) -> tuple[Rate, ...]:
    if node is None:
        return ()
    if node.is_empty:
        raise node.error("has no value; give a rate such as 20/hour, or remove the key")
    return tuple(_rate(item, reader) for item in node.items())


def _rule(table: Node, reader: Reader) -> PolicyRule:
    entry = _filled_keys(table, (*RULE_KEYS, *keys_of(Policy)), reader)
    if "match" not in entry:
        raise missing(table, "match")
    if not (patterns := reader.words(entry["match"])):
        raise entry["match"].error('is empty; give a pattern, or "*" for every tool')
    rule = PolicyRule(
        match=patterns,
        policy=reader.build(Policy, entry),
        name=reader.word(entry["name"]) if "name" in entry else _name_of(table, patterns),
        rate=read_rates(entry.get("rate"), reader),
    )
    if "agents" in entry:
        if not (agents := reader.words(entry["agents"])):
            raise entry["agents"].error("is empty; name agents or roles, or remove it for all")
        for key in entry.keys() & _FOR_ALL_AGENTS:
            raise entry[key].error("is the same for all agents; put it in a rule with no `agents`")
        rule = evolve(rule, agents=agents)
    if "arguments" in entry:
        if not (given := entry["arguments"].entries()):
            raise entry["arguments"].error("is empty; give a condition, or remove the key")
        rule = evolve(rule, arguments={key: _condition(it, reader) for key, it in given.items()})
    if "otherwise" in entry:
        if not rule.arguments:
            raise entry["otherwise"].error("says what follows if `arguments` fail; add those")
        is_denial = reader.choice(entry["otherwise"], ("deny", "approval", "ask")) == "deny"
        rule = evolve(rule, otherwise="deny" if is_denial else "approval")
    return rule


def _name_of(table: Node, patterns: tuple[str, ...]) -> str:
    return f"{table.key.rpartition('.')[2]} ({', '.join(patterns)})"


def _rate(node: Node, reader: Reader) -> Rate:
    found = _RATE.fullmatch(text := reader.word(node).lower())
    if found is None or found[3] not in SECONDS_IN:
        raise node.error("expected a rate such as 10/s, 600/min, 20/hour, 5/15min or 1000/day")
    rate = Rate(int(re.sub(r"\D", "", found[1])), int(found[2] or 1) * SECONDS_IN[found[3]], text)
    if not rate.count or not rate.seconds:
        raise node.error("would allow no call; to forbid a tool, use `deny`")
    return rate


def _condition(table: Node, reader: Reader, *, is_inner: bool = False) -> Condition:
    if not table.is_table:
        raise table.error("expected a condition, such as {under: /data} or {one_of: [a, b]}")
    keys = _filled_keys(table, CONDITION_KEYS[: -2 if is_inner else None], reader)
    if is_inner and "schema" in keys:
        raise keys["schema"].error("has a `not` of its own; write `schema: {not: ...}`")
    if not keys.keys() - {"optional"}:
        raise table.error(f"needs one of {', '.join(CONDITION_KEYS[:-1])}")
    for key in keys.keys() & {"under", "domain", "one_of"}:
        if keys[key].is_empty:
            raise keys[key].error("is empty; give a value")
    condition = Condition(
        under=tuple(_folder(it, reader) for it in keys["under"].items()) if "under" in keys else (),
        domain=_domains(keys["domain"], reader) if "domain" in keys else (),
        one_of=_choices(keys["one_of"], reader) if "one_of" in keys else None,
        schema=_schema(keys["schema"], keys["schema"].value()) if "schema" in keys else None,
        matches=reader.text(keys["matches"]) if "matches" in keys else None,
        min=reader.number(keys["min"]) if "min" in keys else None,
        max=reader.number(keys["max"]) if "max" in keys else None,
        opposite=_condition(keys["not"], reader, is_inner=True) if "not" in keys else None,
        optional="optional" in keys and reader.boolean(keys["optional"]),
    )
    if condition.min is not None and condition.max is not None and condition.min > condition.max:
        raise keys["min"].error("is more than `max`, so no call would pass")
    if condition.matches is not None:  # Only one that is sound by itself stays inside its anchors.
        for pattern in (condition.matches, condition.anchored_pattern):
            _schema(keys["matches"], {"pattern": pattern})
    return condition


def _folder(node: Node, reader: Reader) -> str:
    """The folder is on the server's side, so it is normalised without a look at this disk."""
    text = reader.origin.expand_home(reader.word(node))
    if not text or "://" in text or "*" in text:
        raise node.error("expected a folder, such as /data; for a pattern, use `matches`")
    return re.sub("^/+", "/", posixpath.normpath(text))


def _domains(node: Node, reader: Reader) -> tuple[str, ...]:
    try:
        typed = (it.removeprefix("@").removesuffix(".") for it in reader.words(node))
        domains = tuple(it.encode("idna").decode().lower() for it in typed)
    except UnicodeError:
        domains = ()
    # With none, as from an empty variable, there would be nothing to check.
    if not domains or not all(map(_DOMAIN.fullmatch, domains)):
        raise node.error("expected a domain, such as example.com, or *.example.com for those below")
    return domains


def _choices(node: Node, reader: Reader) -> str:
    items = node.items()
    if any(it.is_table or it.is_list or it.is_null for it in items):
        raise node.error("takes texts, numbers, true and false; for more, use `schema`")
    return json.dumps([reader.text(it) if type(it.value()) is str else it.value() for it in items])


def _schema(node: Node, schema: Any) -> str:
    import jsonschema_rs  # Few configurations need it.

    try:
        linear = jsonschema_rs.RegexOptions()
        jsonschema_rs.validator_for(
            schema,
            offline=True,
            pattern_options=linear,
            validate_formats=True,
            ignore_unknown_formats=False,
        )
        if isinstance(schema, dict) and schema.get("$schema", _DIALECT) == _DIALECT:
            flaws = jsonschema_rs.validator_for(_NO_UNKNOWN_KEYWORDS, offline=True).iter_errors(
                schema
            )
            if deepest := max(flaws, key=lambda it: len(it.instance_path), default=None):
                raise deepest
    except (ValueError, TypeError, jsonschema_rs.ReferencingError) as error:
        why = str(error).splitlines()[0].partition(". Adjust")[0][:200]
        advice = ". A pattern cannot look around or refer back" * ("regex" in why)
        raise node.error(f"is not valid: {why}{advice}") from None
    return json.dumps(schema)


def _filled_keys(table: Node, known: tuple[str, ...], reader: Reader) -> dict[str, Node]:
    entry = reader.known_keys(table, known)
    for node in entry.values():
        if node.is_null:
            raise node.error("has no value; give one or remove the key")
    return entry
