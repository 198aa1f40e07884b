"""The actor that delivers messages. Each goes through a `hermes send` of its own."""

import logging
from collections.abc import Callable
from contextlib import suppress

import trio
from attrs import frozen

from ..._calls.destination import Attempt
from ..._errors import CHECK_ITS_EFFECT, OutcomeUnknown
from ..._observe.source_log import SourceLog
from ..._platform.child import Child, describe_exit, open_child
from ..._platform.pipes import drain_nowait, read_some, write_all
from ..._protocol.codec import Json, as_object, decode, encode
from ...actors import Context, Reply
from ..services import Services
from .conversations import Scope
from .database import Unreadable
from .installation import NotInstalled, find_command, hermes_environment
from .media import forbidden_tag, media_caches

logger = logging.getLogger(__name__)

_AT_ONCE = 4
_MAX_OUTPUT_BYTES = 1024 * 1024
_USAGE_ERROR = 2


@frozen
class Send:
    """Deliver one message, and reply with what Hermes says of it."""

    reply: Reply[Json]
    attempt: Attempt
    target: str
    message: str


@frozen
class Sender:
    """The actor. It runs a few sends at once, each in a task of its own."""

    _services: Services
    _scope: Callable[[], Scope]
    _log: SourceLog

    async def run(self, ctx: Context[Send]) -> None:
        async def deliver(send: Send) -> None:
            with send.reply.cancel_scope:
                async with turns:
                    try:
                        send.reply.send(await self._deliver(send, self._scope()))
                    except Exception as error:  # Even a bug must cost only this message.
                        send.reply.fail(error)

        turns = trio.Semaphore(_AT_ONCE)
        async with trio.open_nursery() as nursery:
            async for send in ctx:
                nursery.start_soon(deliver, send)

    async def _deliver(self, send: Send, scope: Scope) -> Json:
        if refusal := await trio.to_thread.run_sync(_refusal, send, scope):
            return {"error": refusal}
        with trio.move_on_after(scope.entry.send_timeout):
            if self._services.on_send is None:
                return await self._through_hermes(send, scope)
            await _mark_sent(send)
            try:
                answer = await self._services.on_send(send.target, send.message)
                return {"success": True} if answer is None else dict(decode(encode(answer)))
            except Exception as error:
                logger.exception("on_send failed")
                raise _unknown(f"The sender failed: {self._services.clean(repr(error))}") from None
        raise _unknown(f"The send did not end within {scope.entry.send_timeout:g} s")

    async def _through_hermes(self, send: Send, scope: Scope) -> Json:
        entry, families = scope.entry, self._services.families
        env = hermes_environment(entry.home, entry.env)
        # In a root home, the command would otherwise go to whichever profile is active.
        profile = (
            ["-p", "default"] if await trio.Path(entry.home, "active_profile").exists() else []
        )
        try:
            program = await trio.to_thread.run_sync(find_command, entry.command, env)
            argv = [program, *profile, "send", f"--to={send.target}", "--json", "--file", "-"]
            starting = open_child(argv, env=env, cwd=entry.home, log=self._log, families=families)
            async with starting as child:
                await _mark_sent(send)
                output = await _converse(child, send.message.encode(errors="replace"))
                status, last_words = await child.process.wait(), child.last_words()
        except NotInstalled as error:
            return {"error": str(error)}
        except OSError as error:
            return {"error": f"`hermes send` cannot be started: {error.filename}: {error.strerror}"}
        if result := _last_object(output):
            return self._services.redactor.for_caller(result) if "error" in result else result
        if status == _USAGE_ERROR:
            return {"error": last_words or "`hermes send` refused the message"}
        raise _unknown(f"`hermes send` {describe_exit(status)} and gave no result. {last_words}")


async def _mark_sent(send: Send) -> None:
    """A call that has been cancelled is on record as not sent, so nothing may leave after that."""
    await trio.lowlevel.checkpoint_if_cancelled()
    send.attempt.is_sent = True


def _refusal(send: Send, scope: Scope) -> str | None:
    entry = scope.entry
    if not send.target or not send.message:
        return "Both target and message are required"
    if not send.target.isprintable() or len(send.target) > 1000:
        return "The target must be one short line of printable characters"
    try:
        if not scope.may_send_to(send.target):
            return f"This bridge may not send to {send.target}. Use a target from channels_list"
    except Unreadable as error:
        return str(error)
    folders = media_caches(entry.home) if entry.media_folders is None else entry.media_folders
    if tag := forbidden_tag(send.message.encode(errors="replace").decode(), entry.home, folders):
        return (
            f"Not sent: {tag} does not plainly name a file in the folders that this bridge may "
            "upload from (`media_folders`; by default Hermes's media caches)"
        )
    return None


async def _converse(child: Child, text: bytes) -> bytes:
    async def write() -> None:
        await write_all(child.stdin, text)
        child.close_stdin()

    async def read() -> None:
        while chunk := await read_some(child.stdout):
            output[:] = (output + chunk)[-_MAX_OUTPUT_BYTES:]

    output = bytearray()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        nursery.start_soon(read)
        await child.process.wait()  # Something that it started may hold its stdout open.
        nursery.cancel_scope.cancel()
    return b"".join([output, *drain_nowait(child.stdout)])


def _last_object(output: bytes) -> Json:
    """A plugin of Hermes's may have printed something first."""
    with suppress(ValueError):
        return as_object(decode(b"{" + (b"\n" + output).rpartition(b"\n{")[2]))
    return {}


def _unknown(why: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"{why.strip().removesuffix('.')}. It {CHECK_ITS_EFFECT}")
