"""What can be done to one source. Each fault returns whether it could be done just now."""

from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

import psutil
import trio

from hermes_actors.testing import descendants, freeze, kill, wait_gone
from tests.support.client import RpcFailure
from tests.support.web import open_http

from .audit import HANG_SECONDS


async def kill_child(storm, source, chance):
    if not (family := await _family(storm, source)):
        return False
    kill(family[0])
    with trio.move_on_after(HANG_SECONDS) as waiting:
        await wait_gone(*family)
    if waiting.cancelled_caught:
        storm.audit.find("process left", f"of {source.name}, among {family}")
    return True


async def kill_child_as_it_starts(storm, source, chance):
    if not (family := await _family(storm, source)):
        return False
    with suppress(psutil.Error), trio.move_on_after(5):
        command, gateway = psutil.Process(family[0]).cmdline(), storm.gateway.process.pid
        await kill_child(storm, source, chance)
        while not (successors := _children_running(gateway, command)):  # noqa: ASYNC110
            await trio.sleep(0.03)
        kill(successors[0])
        await wait_gone(successors[0])
        return True
    return False


async def kill_server(storm, source, chance):
    await source.server.kill()
    await source.cable.unplug()
    await chance.pause(0.3)
    await source.server.start()
    source.cable.far_port = getattr(source.server, "port", source.cable.far_port)
    await source.cable.plug()
    return True


async def freeze_briefly(storm, source, chance):
    async with _frozen(storm, source) as family:
        await chance.pause(0.8)
    return bool(family)


async def freeze_past_a_timeout(storm, source, chance):
    async with _frozen(storm, source):
        # A call that waits for its server to start has no timeout yet, so the freeze needs one.
        with suppress(RpcFailure), trio.move_on_after(3):
            result = await storm.perform(f"{source.name}.echo", {"text": "anybody there?"})
            return result.get("isError", False)
    return False


async def freeze_then_kill(storm, source, chance):
    async with _frozen(storm, source):
        await chance.pause(0.4)
        return await (kill_server if source.server else kill_child)(storm, source, chance)


async def cut(storm, source, chance):
    await source.cable.unplug()
    await chance.pause(chance.choice([0, 0.5]))
    await source.cable.plug()
    return True


async def call_fault(tool, storm, source, chance):
    with suppress(RpcFailure):
        return not (await storm.perform(f"{source.name}.{tool}", {})).get("isError")
    return False


async def revoke_tokens(storm, source, chance):
    async with open_http(trust_env=False) as http:
        await http.post(source.control_url, json={"revoke": True})
    return True


async def stop_the_authority(storm, source, chance):
    async with open_http(trust_env=False) as http:
        await http.post(source.control_url, json={"down": True, "revoke": True})
        await chance.pause(0.5)
        await http.post(source.control_url, json={"down": False})
    return True


async def restart(storm, source, chance):
    with suppress(RpcFailure):
        await storm.steer("restart", name=source.name)
        return True
    return False


async def edit_entry(storm, source, chance):
    key = "headers" if source.server else "env"
    storm.audit.edited.add(source.name)
    if source.name == "inline":
        source.entry["connect_timeout"] = chance.randrange(60, 1000)
    else:
        source.entry[key] = {"EDITION": str(chance.random())}
    await storm.reload()
    return True


async def remove_entry(storm, source, chance):
    for source.is_removed in (True, False):
        await storm.reload()
    return True


async def crash(actor, storm, source, chance):
    return await storm.crash("/".join(filter(None, ["sources", source.name, actor])))


async def crash_loop(actor, storm, source, chance):
    return await storm.crash_loop(f"sources/{source.name}/{actor}")


FAULTS = {
    "entry": {
        "restart a source": restart,
        "reload: an entry edited": edit_entry,
        "reload: an entry removed and put back": remove_entry,
    },
    "child": {
        "kill": kill_child,
        "kill again as it starts": kill_child_as_it_starts,
        "freeze": freeze_briefly,
        "freeze, then kill": freeze_then_kill,
    },
    "server": {
        "kill": kill_server,
        "freeze": freeze_briefly,
        "freeze, then kill": freeze_then_kill,
    },
    "echo": {"freeze past a timeout": freeze_past_a_timeout},
    "cable": {"cut off": cut},
    "sessions": {
        "forget the sessions": partial(call_fault, "forget_sessions"),
        "drop the streams": partial(call_fault, "drop_streams"),
    },
    "login": {
        "freeze": freeze_briefly,
        "revoke the tokens": revoke_tokens,
        "stop the authorization server": stop_the_authority,
    },
}
# The manual promises that no call fails of these, so they excuse nothing.
HARMLESS = {
    *("reload: an entry edited", "drop the streams", "crash: keepalive"),
    *("crash: instance/keepalive", "crash loop: instance/keepalive"),
    *("crash: bridge's poller", "crash: bridge's approvals", "crash: bridge's waits"),
    *("crash loop: keepalive", "crash loop: bridge's poller", "crash loop: bridge's approvals"),
}


def faults_of(source):
    faults = {kind: fault for trait in source.traits for kind, fault in FAULTS[trait].items()}
    owner = "bridge's " if source.name == "bridge" else ""
    faults |= {f"crash: {owner}{actor}": partial(crash, actor) for actor in source.actors}
    for actor in source.actors if source.peace == 1 else ():  # The others are costly to start.
        faults[f"crash loop: {owner}{actor}"] = partial(crash_loop, actor)
    return faults | {"crash: a source's supervisor": partial(crash, None)}


async def _family(storm, source):
    if source.server is not None:
        return [source.server.pid]
    pid = (await storm.gateway.orders.request("pid", source=source.name))["pid"]
    return [pid, *descendants(pid)] if pid else []


@asynccontextmanager
async def _frozen(storm, source):
    family = await _family(storm, source)
    with ExitStack() as stack:
        for pid in family:
            with suppress(ProcessLookupError):
                stack.enter_context(freeze(pid))
        yield family


def _children_running(parent, command):
    """A sandbox's command differs from start to start, though not at its two ends."""
    found = []
    for child in psutil.Process(parent).children():
        with suppress(psutil.Error):
            if (words := child.cmdline()) and [words[0], words[-1]] == command[:1] + command[-1:]:
                found.append(child.pid)
    return found
