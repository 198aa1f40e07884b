"""What bounds a sign-in, a rule, an alert and a request from the network."""

import json
import time
from types import SimpleNamespace

import pytest
import trio

from hermes_actors import RateLimited, TooLarge, load_config, open_gateway
from hermes_actors._calls.steps.secrecy import _finder
from hermes_actors._fronts.frames import check_width
from hermes_actors._gateway import notifying
from tests.chaos.rig import until
from tests.clients.local import open_local
from tests.limits.test_times import jump, standing_still
from tests.support.web import open_http
from tests.teams.conftest import issuer  # noqa: F401
from tests.teams.people import post
from tests.teams.test_alerts import hook  # noqa: F401
from tests.teams.test_conditions import verdicts


def note(text: str = ""):
    return text


def config_of(**settings):
    return load_config({"gateway": {"tools": [], **settings}})


async def test_what_a_persons_token_may_hold(issuer):  # noqa: F811
    async with (
        open_gateway(config_of(**issuer.settings()), listen="127.0.0.1:0") as gateway,
        open_http() as http,
    ):

        async def status(name="ada", **claims):
            return (await post(http, gateway.url, issuer.token(name, **claims))).status_code

        for count, expected in [(1000, 200), (1001, 401)]:
            assert await status(groups=["eng", *map(str, range(count - 1))]) == expected
        for length, expected in [(255, 200), (256, 401)]:
            assert await status("bob", sub="s" * length) == expected
        for ahead, expected in [(10, 200), (20, 401)]:
            assert await status(iat=int(time.time()) + ahead) == expected
        for name in "a" * 80, "b" * 81:
            assert await status(name[0], email=name) == 200
        assert {"a" * 80, "b" * 80} <= gateway._core.live.roster.members.keys()


@pytest.mark.parametrize(
    ("condition", "start"), [("{under: /data}", "/data/"), ("{domain: a.com}", "https://a.com/")]
)
def test_a_rule_reads_64_kib(condition, start):
    assert verdicts(condition, [start.ljust(size, "a") for size in (65536, 65537)]) == [True, False]


def test_a_request_holds_200000_values():
    check_width(json.dumps([0] * 200_000).encode(), "bot")
    with pytest.raises(TooLarge, match="200,000"):
        check_width(json.dumps([0] * 200_001).encode(), "bot")


def test_a_sources_key_is_hidden_from_8_characters():
    _, redactor = _finder(frozenset(["k3y7abc", "k3y8abcd"]))
    assert redactor.for_approver(["k3y7abc", "k3y8abcd"]) == ["k3y7abc", "[REDACTED]"]


async def test_an_alert_is_not_raised_twice_in_ten_minutes(rig, hook):  # noqa: F811
    hook.may_answer.set()
    rule = {"match": "note", "rate": "1/day"}
    async with open_gateway(config_of(notify=[hook.url], policies=[rule]), tools=[note]) as gateway:
        await gateway.call("note")
        raised = []
        with standing_still(rig):
            for seconds in 0, 599.9, 0.2:
                await jump(rig, seconds)
                with pytest.raises(RateLimited) as caught:
                    await gateway.call("note")
                raised.append(caught.value.request_id)
        rig.clock.rate = 10
        await until(lambda: raised[2] in str(hook.messages))
    assert [it in str(hook.messages) for it in raised] == [True, False, True]


@pytest.mark.parametrize(("size", "is_asked"), [(4000, True), (4001, False)])
async def test_a_form_shows_4000_characters_of_arguments(rig, size, is_asked):
    async def choose(params):
        forms.append(params)
        await trio.sleep_forever()

    forms, rule = [], {"match": "note", "approval": "required"}
    async with (
        open_gateway(config_of(policies=[rule]), tools=[note]) as gateway,
        open_local(gateway, rig.folder, answers={"elicitation/create": choose}) as client,
    ):
        request = await client.start(
            "tools/call",
            progress=True,
            name="note",
            arguments={"text": "x" * (size - len('{"text":""}'))},
        )
        await client.wait_for(lambda: client.progress(request))
        await trio.testing.wait_all_tasks_blocked()
        assert bool(forms) == is_asked


async def test_an_alert_has_five_tries_of_10_s(autojump_clock, monkeypatch, caplog):
    async def never_answer(*_):
        tries.append(trio.current_time())
        await trio.sleep_forever()

    tries, [target] = [], config_of(notify=["http://127.0.0.1:1"]).notify
    monkeypatch.setattr(notifying, "_post", never_answer)
    monkeypatch.setattr(notifying, "_message", lambda *_: {})
    await notifying.deliver(target, [], 0, SimpleNamespace(clean=str))
    assert tries == [0, 11, 26, 66, 196]
    assert "is lost: it took over 10 s" in caplog.text
