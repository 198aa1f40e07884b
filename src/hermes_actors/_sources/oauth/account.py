"""One server's stored login.

Each change is made under the login's lock, to a record that was read under that lock. So a refresh
token is spent once however many processes share it, and none overwrites a newer one.
"""

import hashlib
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import cattrs
import trio
from attrs import evolve

from ..._config.models import Server
from ..._observe.redaction import Redactor
from ..._store.logins import Login, UnreadableLogin
from .records import Record, StepFailed, Tokens, load_record, set_aside
from .remedies import NO_REFRESH_TOKEN

if TYPE_CHECKING:
    from .provider import Provider

_MAX_WANTED_SCOPES = 100
_HAS_ENDED = f"its login has ended. {NO_REFRESH_TOKEN}"


class Account:
    """One server's login.

    Methods raise `LoginFailed` or `StoreError`. A failure leaves the old tokens as they were.
    """

    def __init__(self, server: Server, stored: Login, redactor: Redactor) -> None:
        assert server.oauth is not None
        self.server, self.oauth = server, server.oauth
        self.record = Record()
        self.own_login_id: str | None = None
        self.stored = stored
        self._redactor = redactor
        self._provider: Provider | None = None
        # Stored tokens are used only while these keys have the values that they had at the login.
        flow = "browser" if self.oauth.flow == "device" else self.oauth.flow
        keys = [flow, self.oauth.client_id, self.oauth.resource]
        keys += self.oauth.scope or () if self.is_machine else ()
        self._settings = hashlib.sha256(ascii(keys).encode()).hexdigest()[:16]

    @property
    def is_machine(self) -> bool:
        return self.oauth.flow == "client_credentials"

    @property
    def tokens(self) -> Tokens | None:
        tokens = self.record.tokens
        if tokens is None or self.record.settings != self._settings:
            return None
        return tokens if tokens.endpoints.are_of(self.oauth.issuer) else None

    @property
    def dead_end(self) -> str | None:
        """Why only a person can get the next token, if that is so."""
        if self.is_machine:
            return None
        if self.record.tokens is None:
            return self.record.refusal or "nobody is logged in"
        if self.tokens is None:
            return "its `oauth` keys have changed since the login"
        return self.record.refusal or (None if self.tokens.refresh_token else _HAS_ENDED)

    async def provider(self) -> "Provider":
        def make() -> "Provider":
            from .provider import Provider  # The SDK takes a second to import.

            return Provider(self.server, self._redactor.clean)

        self._provider = self._provider or await trio.to_thread.run_sync(make)
        return self._provider

    async def reload(self) -> None:
        before, record = self.record, load_record(await self.stored.read())
        if self.record is before:  # Else another task has saved meanwhile.
            self._take(record)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        async with self.stored.locked():
            self._take(load_record(await self.stored.read()))
            yield

    async def save(self, record: Record, *, is_irreplaceable: bool = False) -> None:
        """Store the record. This may be called only inside `changing`."""
        await self.stored.write(cattrs.unstructure(record), is_irreplaceable=is_irreplaceable)
        self._take(record)

    def new_login(self, tokens: Tokens) -> Record:
        self.own_login_id = login_id = secrets.token_hex(8)
        kept = tuple(scope for scope in self.record.wanted_scopes if scope in tokens.scopes)
        return Record(tokens=tokens, login_id=login_id, settings=self._settings, wanted_scopes=kept)

    def hide(self, *values: str) -> None:
        self._redactor.add_passing(self.stored.key, values)

    async def renew(self) -> None:
        """Replace the tokens that we know of, unless another process does so first."""
        stale, provider = self.tokens, await self.provider()
        async with self.changing():
            tokens = self.tokens
            if self.dead_end or (tokens and tokens != stale and time.time() < tokens.usable_until):
                return
            if tokens is None or self.is_machine:
                fresh = await provider.request_own_tokens(self.record)
                await self.save(Record(tokens=fresh, settings=self._settings))
                return
            await self.save(self.record)  # Spend nothing unless its successor can be stored.
            # The answer holds the only refresh token there is. Request and save are both bounded.
            with trio.CancelScope(shield=True):
                try:
                    fresh = await provider.refresh(tokens)
                except StepFailed as failure:
                    await self._note_failed_refresh(failure)
                    raise
                await self.save(evolve(self.record, tokens=fresh), is_irreplaceable=True)

    async def want_scopes(self, challenge: str) -> tuple[str, ...]:
        """Have the next login ask for the scopes that a challenge names, and return them."""
        scopes = (await self.provider()).missing_scopes(challenge)[:_MAX_WANTED_SCOPES]
        if not self.is_machine and not set(scopes) <= set(self.record.wanted_scopes):
            async with self.changing():
                wanted = tuple(dict.fromkeys([*self.record.wanted_scopes, *scopes]))
                await self.save(evolve(self.record, wanted_scopes=wanted[-_MAX_WANTED_SCOPES:]))
        return scopes

    async def note_failed_login(self, failure: StepFailed) -> None:
        """Store a refusal's remedy for the gateway and `check` to show, unless a login works."""
        async with self.changing():
            record = set_aside(self.record) if failure.code == "invalid_client" else self.record
            if failure.remedy and (record.tokens is None or record.refusal):
                why = f"its last login was refused ({failure.code or 'no code'}). {failure.remedy}"
                record = evolve(record, refusal=why)
            if record != self.record:
                await self.save(record)

    async def log_out(self) -> tuple[bool, str | None]:
        """Return whether there was a login, and why it could not be revoked, if that is so."""
        async with self.stored.locked():
            try:
                tokens, failure = load_record(await self.stored.read()).tokens, None
            except UnreadableLogin:
                tokens, failure = None, "It was sealed with another key"
            await self.stored.delete()
            self._take(Record())
        if tokens is None:
            return failure is not None, failure
        try:
            is_revoked = await (await self.provider()).revoke(tokens)
        except StepFailed as error:
            return True, str(error)
        return True, None if is_revoked else "Its authorization server has no way to revoke"

    async def _note_failed_refresh(self, failure: StepFailed) -> None:
        if failure.is_refusal and failure.code in ("invalid_grant", "invalid_client"):
            record = evolve(self.record, refusal=f"its refresh was refused ({failure.code})")
            await self.save(set_aside(record) if failure.code == "invalid_client" else record)

    def _take(self, record: Record) -> None:
        if record != self.record:
            self.record = record
            self.hide(*record.secrets)
