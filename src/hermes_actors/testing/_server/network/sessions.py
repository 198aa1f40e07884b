"""The sessions that a server over HTTP remembers, and what it says of those that it does not."""

import os
import time
from http import HTTPStatus
from typing import Generic, Protocol, TypeVar

from ..protocol import RpcError, as_object
from ..script import Listening
from ..server import Server
from ..session import Session
from .exchange import Exchange


class HasSession(Protocol):
    session: Session


T = TypeVar("T", bound=HasSession)

SERVER_ERROR = -32000
_SESSION_NOT_FOUND = -32001


def new_session_id() -> str:
    return os.urandom(16).hex()


class SessionTable(Generic[T]):
    def __init__(self, server: Server, options: Listening) -> None:
        server.forget_sessions = self._forget_all
        self._server = server
        self._options = options
        self._sessions: dict[str, T] = {}
        self._last_used: dict[str, float] = {}

    def add(self, session_id: str, session: T) -> None:
        self._last_used[session_id] = time.monotonic()
        self._sessions[session_id] = session

    def remove(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    def _forget_all(self) -> int:
        forgotten, self._sessions = self._sessions, {}
        for client in forgotten.values():
            self._server.listeners.discard(client.session.listener)
        return len(forgotten)

    def find(self, session_id: str, exchange: Exchange) -> T | None:
        """The session. If it is gone, the request is refused."""
        now, limit = time.monotonic(), self._options.session_idle
        if limit is not None and now - self._last_used.get(session_id, now) > limit:
            self.remove(session_id)
        if (session := self._sessions.get(session_id)) is None:
            self._refuse(exchange)
        else:
            self._last_used[session_id] = now
        return session

    def _refuse(self, exchange: Exchange) -> None:
        message = as_object(exchange.message)
        match self._options.expired:
            case "404":
                error = RpcError(_SESSION_NOT_FOUND, "Session not found")
                exchange.respond_json(HTTPStatus.NOT_FOUND, error.response(None))
            case "400_text":
                exchange.respond(HTTPStatus.BAD_REQUEST, "Invalid or missing session ID")
            case "200_error" if "id" in message and "method" in message:
                error = RpcError(SERVER_ERROR, "Invalid or expired session")
                exchange.respond_json(HTTPStatus.OK, error.response(message["id"]))
            case _:
                error = RpcError(SERVER_ERROR, "Bad Request: No valid session ID provided")
                exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(None))
