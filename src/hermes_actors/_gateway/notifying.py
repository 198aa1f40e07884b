"""Delivering alerts to one target: a webhook, or a command."""

import hashlib
import hmac
import logging
import os
import secrets
import socket
import time
from base64 import b64decode, b64encode
from urllib.parse import urlsplit

import httpx2
import trio

from .._config.entries.teams import SECRET_PREFIX
from .._config.models import Notify
from .._errors import ConfigError
from .._home import NOTIFY_SECRET_FILE, secret_in
from .._http.client import NETWORK_ERRORS, HttpClient, client_context, explain, retry_after
from .._observe.records import timestamp
from .._observe.source_log import SourceLog
from .._platform.child import open_child
from .._platform.environment import child_environment
from .._platform.pipes import read_some, write_all
from .._protocol.codec import Json, encode
from .._sources.services import Services
from .alerts import Alert

logger = logging.getLogger(__name__)

_TRY_SECONDS = 10
_BACKOFF_SECONDS = (1, 5, 30, 120)
_LONGEST_SECONDS = 300
# Discord takes 2,000.
_MAX_CHARACTERS = 1800
_WORTH_ANOTHER_TRY = (408, 429)


class _Failed(Exception):
    """A delivery has failed. It may be tried again after `wait` seconds, unless that is `None`."""

    def __init__(self, why: str, wait: float | None = 0) -> None:
        super().__init__(why)
        self.wait = wait


async def deliver(target: Notify, alerts: list[Alert], more: int, services: Services) -> None:
    message, message_id = _message(alerts, more, services), f"msg_{secrets.token_hex(12)}"
    for backoff in (*_BACKOFF_SECONDS, None):
        try:
            with trio.move_on_after(_TRY_SECONDS):
                if target.url is None:
                    return await _run(target, message, services)
                return await _post(target, target.url, message, message_id, services)
            # A command that is still open, such as a dialog, has shown its text.
            raise _Failed(f"it took over {_TRY_SECONDS} s", 0 if target.url else None)
        except _Failed as failure:
            if backoff is None or failure.wait is None:
                name = urlsplit(target.url).hostname if target.url else target.command[0]
                why = services.clean(str(failure))
                return logger.warning("An alert to %s is lost: %s", name, why)
            await trio.sleep(min(max(backoff, failure.wait), _LONGEST_SECONDS))
    return None


def _message(alerts: list[Alert], more: int, services: Services) -> Json:
    """Slack, Mattermost and Teams show `text`, and Discord `content`."""
    said: list[str] = []
    for alert in alerts:
        if len(_text([*said, alert.text], len(alerts) + more)) <= _MAX_CHARACTERS:
            said.append(alert.text)
    text = _text(said, len(alerts) + more)
    return {
        "text": text,
        "content": text,
        "allowed_mentions": {"parse": []},
        "event": alerts[0].kind,
        "gateway": services.store.lease.id,
        "alerts": [
            {"event": it.kind, "at": timestamp(it.at), "text": it.text, **it.names} for it in alerts
        ],
        "more": more,
    }


def _text(said: list[str], total: int) -> str:
    lines = [f"hermes-actors on {socket.gethostname()}:", *said]
    if unsaid := total - len(said):
        lines.append(f"And {unsaid:,} more.")
    return (" " if len(lines) == 2 else "\n").join(lines)


async def _post(target: Notify, url: str, message: Json, name: str, services: Services) -> None:
    """Post a message, signed as the Standard Webhooks specification says."""
    body = encode(message if target.format == "full" else {"text": message["text"]})
    try:
        secret = target.secret or secret_in(services.home / NOTIFY_SECRET_FILE)
        is_base64 = secret.startswith(SECRET_PREFIX)
        key = (
            b64decode(secret.removeprefix(SECRET_PREFIX) + "==")
            if is_base64
            else os.fsencode(secret)
        )
        now = str(int(time.time()))
        signature = hmac.digest(key, f"{name}.{now}.".encode() + body, hashlib.sha256)
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{b64encode(signature).decode()}",
        }
        tls = await trio.to_thread.run_sync(client_context, target.network)
        async with HttpClient(tls, target.network) as client:
            request = httpx2.Request("POST", url, headers=headers, content=body)
            response, _ = await client.fetch(request, 1024)
    except ConfigError as error:
        raise _Failed(str(error), None) from None
    except NETWORK_ERRORS as error:
        raise _Failed(explain(error)) from None
    if not response.is_success:
        may_pass = response.is_server_error or response.status_code in _WORTH_ANOTHER_TRY
        wait = retry_after(response) or 0 if may_pass else None
        raise _Failed(f"it answered HTTP {response.status_code}", wait)


async def _run(target: Notify, message: Json, services: Services) -> None:
    """Run a command with the text as its last argument and the JSON as its input, in no shell."""
    argv = [*target.command, message["text"]]
    log = SourceLog(services.home / "logs" / "notify.log", services.redactor)
    try:
        async with open_child(
            argv, env=child_environment({}), cwd=None, log=log, families=services.families
        ) as child:
            await write_all(child.stdin, encode(message) + b"\n")
            child.close_stdin()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_discard, child.stdout)
                status = await child.process.wait()
                nursery.cancel_scope.cancel()
    except OSError as error:
        raise _Failed(f"it cannot be started: {error.strerror}", None) from None
    if status:
        raise _Failed(f"it exited with status {status}")


async def _discard(descriptor: int) -> None:
    while await read_some(descriptor):
        pass
