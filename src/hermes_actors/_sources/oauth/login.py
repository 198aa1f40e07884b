"""One login in a browser, from binding the port to storing the tokens."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

import trio
from attrs import evolve

from ..._errors import GatewayError, LoginFailed
from .account import Account
from .callback import LoginRequest, open_callback, wait_for_answer
from .failures import StepFailed
from .records import set_aside

if TYPE_CHECKING:
    from .provider import Pending

ShowLogin = Callable[[LoginRequest], Awaitable[object]]


async def log_in(account: Account, show: ShowLogin) -> None:
    provider = await account.provider()
    await account.reload()
    if account.is_machine:
        await account.renew()
        return
    with open_callback(account.oauth, account.record.registration) as callback:
        pending = await provider.begin(account.record, callback.redirect_uri)
        is_reused = pending.registration == account.record.registration
        async with account.changing():
            record = evolve(account.record, registration=pending.registration)
            # A provider that has dropped a client tells only the browser. So an old registration
            # is set aside until it has worked again.
            await account.save(set_aside(record) if is_reused else record)

        name, metadata = account.server.name, pending.request.discovery.authorization_server
        request = LoginRequest(
            name,
            pending.request.url,
            pending.request.state,
            needs_issuer=metadata.authorization_response_iss_parameter_supported,
        )
        failure = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(callback.serve, request)
            try:
                await _finish(account, pending, await _ask(show, request, account.oauth.timeout))
            except GatewayError as error:
                failure = error
            done = f"You are logged in to {name}. You can close this page."
            callback.end(f"The login failed. {failure}" if failure else done)
    if failure is not None:
        raise failure


async def _ask(show: ShowLogin, request: LoginRequest, seconds: float) -> str:
    query = None
    try:
        with trio.move_on_after(seconds) as waiting:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(show, request)
                query = await wait_for_answer(request)
                nursery.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise LoginFailed(f"Showing the URL failed: {errors.exceptions[0]!r}") from errors
    if waiting.cancelled_caught:
        raise LoginFailed(f"No answer came within {seconds:g} s (`oauth.timeout`)")
    if query is None:
        raise LoginFailed("It was skipped")
    return query


async def _finish(account: Account, pending: "Pending", query: str) -> None:
    account.hide(dict(parse_qsl(query)).get("code", ""), pending.request.code_verifier)
    try:
        tokens = await (await account.provider()).finish(pending, query)
    except StepFailed as failure:
        if failure.code == "invalid_client":
            async with account.changing():
                await account.save(set_aside(account.record))
        raise
    async with account.changing():
        await account.save(evolve(account.new_login(tokens), registration=pending.registration))
