"""The server gets just what was meant."""

import json
import math

import pytest
from playwright.sync_api import expect

from hermes_actors.testing import FaultyServer
from tests.console.browser import button, field, open_tool, press, sent, view
from tests.relay.asking import ELICIT

BIG = 9_007_199_254_740_993_123
SECRET = "hunter2-hunter2-77"
COLOURS = [{"const": "#f00", "title": "Red"}, {"const": "#00f", "title": "Blue"}]
SCHEMA = {
    "type": "object",
    "$defs": {
        "Place": {
            "type": "object",
            "properties": {"city": {"type": "string"}, "within": {"$ref": "#/$defs/Place"}},
            "required": ["city"],
        }
    },
    "properties": {
        "title": {"type": "string"},
        "note": {"type": "string"},
        "owner": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "serial": {"type": "integer", "default": BIG},
        "amount": {"type": "number", "minimum": 1, "exclusiveMaximum": 10},
        "colour": {"type": "string", "oneOf": COLOURS},
        "size": {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]},
        "colours": {"type": "array", "items": {"anyOf": COLOURS}, "maxItems": 2},
        "urgent": {"type": "boolean"},
        "to": {"allOf": [{"$ref": "#/$defs/Place"}]},
        "stops": {"type": "array", "items": {"$ref": "#/$defs/Place"}},
        "extra": {},
        "submit": {"type": "string"},
    },
    "required": ["title"],
}
LEAST = {"title": "", "serial": BIG}


@pytest.fixture
def received(tmp_path):
    """The arguments of the server's calls so far."""

    def received():
        messages = server.received("tools/call")
        return [it.message["params"]["arguments"] for it in messages]

    tool = {"name": "ship", "inputSchema": SCHEMA}
    received.server = server = FaultyServer(tools=[tool], journal=tmp_path / "journal")
    return received


@pytest.fixture
def form(page, enter, received):
    enter({"one": received.server.entry()})
    return open_tool(page, "one.ship")


def call(form):
    press(form, "Call")
    expect(form.locator(".result .badge")).to_have_text("ok")
    expect(button(form, "Call")).to_be_enabled()


def group(place, name):
    return place.get_by_role("group", name=name).first


def test_nested_objects_lists_and_titled_choices(page, form, received):
    field(form, "colour").select_option(label="Blue")
    field(form, "size").select_option(label="Large")
    field(form, "urgent").select_option(label="No")
    for title in ("Blue", "Red"):
        form.get_by_role("checkbox", name=title).check()
    expect(group(form, "colours")).to_contain_text("In this order: Blue, Red")
    button(form, "Fill in: to").click()
    field(to := group(form, "to"), "city").fill("Oslo")
    button(to, "Fill in: within").click()
    field(group(to, "within"), "city").fill("Norway")
    for number, city in enumerate(["Bergen", "Voss", "Flåm"], 1):
        button(form, "Add an item: stops").click()
        field(group(form, f"stops {number}"), "city").fill(city)
    button(form, "Remove: stops 2").click()
    field(form, "submit").fill(" as typed ")
    view(page, "Approvals")
    page.go_back()
    call(form)
    assert received() == [
        LEAST
        | {"colour": "#00f", "size": "l", "urgent": False, "colours": ["#00f", "#f00"]}
        | {"to": {"city": "Oslo", "within": {"city": "Norway"}}, "submit": " as typed "}
        | {"stops": [{"city": "Bergen"}, {"city": "Flåm"}]}
    ]


def test_blanks_line_breaks_and_large_numbers(page, form, received):
    field(form, "title").press("Enter")
    expect(form.locator(".result .badge")).to_have_text("ok")
    form.get_by_label("While note is blank").select_option("empty")
    form.get_by_label("While owner is blank").select_option("null")
    form.get_by_label("While stops is blank").select_option("empty")
    field(form, "serial").fill("")
    call(form)

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('one\\ntwo')")
    field(form, "title").press("Control+v")
    button(form, "Several lines: note").click()
    field(form, "note").press_sequentially("a\nb")
    field(form, "extra").fill(f"[{BIG}]")
    call(form)
    blanks = {"owner": None, "stops": []}
    assert received() == [
        LEAST,
        {"title": "", "note": "", **blanks},
        {"title": "one\ntwo", "note": "a\nb", "extra": [BIG], **blanks},
    ]


def test_what_does_not_fit_is_marked_and_never_sent(page, form, received):
    for name, text, problem in [
        ("extra", "{oops", "This is not JSON"),
        ("serial", "1.5", "Write a whole number"),
        ("amount", "1,5", "Write a number"),
        ("amount", "0.5", "It takes at least 1."),
        ("amount", "10", "It takes under 10."),
    ]:
        field(form, name).fill(text)
        press(form, "Call")
        expect(form.locator("small.wrong")).to_contain_text(problem)
        field(form, name).fill("")
    assert (sent(page, "call"), received()) == (0, [])


def test_the_json_mode_loses_nothing(page, form, received):
    field(form, "note").fill("typed")
    button(form, "Edit as JSON").click()
    text = form.get_by_label("JSON", exact=True)
    assert json.loads(text.input_value()) == LEAST | {"note": "typed"}
    for bad, problem in [("{oops", "not JSON"), ("[]", "must be an object")]:
        text.fill(bad)
        press(form, "Call")
        expect(form.get_by_role("alert")).to_contain_text(problem)

    text.fill(json.dumps(unknown := {"title": "x", "unknown": BIG}))
    button(form, "Back to the form").click()
    expect(form.get_by_role("alert")).to_contain_text("cannot hold all of this")
    call(form)
    text.fill(json.dumps(known := {"title": "x", "note": "", "owner": None, "to": {"city": "a\r"}}))
    button(form, "Back to the form").click()
    expect(field(form, "title")).to_have_value("x")
    call(form)
    assert received() == [unknown, known]


def test_odd_schemas_make_forms_that_send_what_they_show(page, enter, tmp_path):
    odd = {
        "limit": {"type": "number", "maximum": math.inf},
        "flags": {"type": "array", "items": {"type": "boolean"}, "default": [True, True]},
        "misfit": {"type": "string", "default": 5},
        "free": {"type": "object", "properties": {}},
    }
    endless = {"properties": {it: {"$ref": "#"} for it in "abcdefgh"}, "required": [*"abcdefgh"]}
    schemas = {"odd": {"properties": odd}, "endless": endless}
    tools = [{"name": k, "inputSchema": {"type": "object"} | v} for k, v in schemas.items()]
    enter({"one": (server := FaultyServer(tools=tools, journal=tmp_path / "journal")).entry()})
    form = open_tool(page, "one.odd")
    field(form, "flags 2").select_option(label="No")
    field(form, "free").fill('{"a": 1}')
    call(form)
    [got] = server.received("tools/call")
    assert got.message["params"]["arguments"] == {"flags": [True, False], "free": {"a": 1}}
    assert 0 < open_tool(page, "one.endless").locator(".group, .field").count() < 1200


def test_a_request_for_input_gets_what_its_form_shows(page, gateways, enter):
    fields = dict.fromkeys(["needed", "spare"], {"type": "string", "default": SECRET})  # noqa: RUF024
    fields["pick"] = {"type": "string", "enum": ["plain", SECRET]}
    fields["serial"], fields["count"] = ({"type": "integer", "default": it} for it in (BIG, 3))
    schema = {"type": "object", "properties": fields, "required": ["needed"]}
    enter({"one": FaultyServer().entry(env={"API_KEY": SECRET})})
    view(page, "Approvals")
    params = {"message": "?", "requestedSchema": schema}
    asking = gateways.start_call("one.ask", method=ELICIT, params=params)
    expect(page).to_have_title("(1) hermes-actors")
    refused = gateways.run("approve", gateways.ask("approvals")[0]["id"])
    assert (refused.returncode, "needed" in refused.stderr) == (1, True)

    # A redacted default or choice is not offered.
    expect(field(page, "pick").get_by_role("option")).to_have_text(["", "plain"])
    expect(needed := field(page, "needed")).to_have_value("")
    needed.fill("[REDACTED]")
    press(page, "Send")
    expect(page.get_by_role("alert").last).to_contain_text("Nothing was sent")
    needed.fill("typed")
    field(page, "count").fill("")
    press(page, "Send")
    content = json.loads(asking.stdout.read())["result"]["content"]
    assert content == {"needed": "typed", "serial": BIG}
