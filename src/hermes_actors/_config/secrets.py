"""Collecting the values that must never reach a log.

A redactor replaces each of them wherever it occurs, so a value that is also an ordinary word
would mangle every message. Those are left out.
"""

import re
from collections.abc import Iterator
from itertools import pairwise
from urllib.parse import unquote

from .models import Server

_MIN_LENGTH = 6

_CREDENTIAL_WORD = re.compile(
    r"key|pass|pwd?|pat|auth|authorization|bearer|cookie|creds|dsn|jwt|sig|signature"
    r"|.*(token|secret|passw(or)?d|passphrase|credentials?|(api|access|private|secret)key)"
)
# `TOKEN_FILE` and `AUTH_MODE` say something about a credential without being one.
_ABOUT_A_CREDENTIAL = re.compile(
    r"file|path|dir|url|uri|endpoint|host|mode|type|method|provider|header|name|user(name)?"
    r"|prefix|scopes?|limit|ttl|timeout|enabled|required"
)
_COMMON_WORDS = re.compile(
    r"(?i)production|development|staging|default|enabled|disabled|required|optional|password"
    r"|secret|bearer|postgres(ql)?|localhost|example|public|private|oauth2|unused"
)
_PATH = re.compile(r"(~|\.{1,2})?/[\w.@ /:-]*")
_WORDS = re.compile(r"[\w .,:;/@*+=()-]*")
_PLAIN_PIECE = re.compile(r"(?:[A-Z]?[a-z]{1,15}+){1,3}\d?|[A-Z]{1,15}\d?|\d{1,8}|\w{1,4}")
_RANDOM_PIECE = re.compile(r"(?=.*\d)(?=.*[A-Z])(?=.*[a-z]).{12,}|.{32,}")

_AFTER_SCHEME = re.compile(r"(?i)\b(?:bearer|basic|token) +([\w.~+/=-]+)")
_URL_USER = re.compile(r"://(?:[^\s/:]*+:(?P<password>[^\s/]+)|(?P<user>[^\s/:@]++))@")
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?=([\w-]++)["']?(?:=|: *)["']?([^\s"'&;,]{1,4096}))"""
    r"""|(?<![\w-])(?=(--[\w-]++) +["']?([^\s"']{1,4096}))"""
)


def names_a_credential(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[:200]).lower())
    if not any(map(_CREDENTIAL_WORD.fullmatch, words)):
        return False
    return not _ABOUT_A_CREDENTIAL.fullmatch(words[-1])


class Secrets:
    """The credentials that were met while a configuration was read."""

    def __init__(self) -> None:
        self.values: set[str] = set()
        # The values that are credentials for certain, and not just suspected.
        self.certain: set[str] = set()

    def add(self, value: str | None, *, is_certain: bool = True) -> None:
        """Note a value that is known to be a credential."""
        value = (value or "").strip()
        # Logs are redacted line by line, so each line of a private key counts by itself.
        for text in {value, *map(str.strip, value.splitlines())}:
            if (
                len(text) >= _MIN_LENGTH
                and not _COMMON_WORDS.fullmatch(text)
                and not _is_path(text)
            ):
                self.values.add(text)
                self.certain.update([text] * is_certain)

    def hidden_in(self, message: str) -> str:
        """For a message that names a path, which a variable may have filled with a credential."""
        for value in sorted(self.values, key=len, reverse=True):
            message = message.replace(value, "...")
        return message

    def suspect(self, value: str) -> None:
        """Note a value that may as well be a setting: one from a header or a .env file."""
        if not _is_plain(value):
            self.add(value, is_certain=False)

    def add_named(self, name: str, value: str) -> None:
        if names_a_credential(name):
            self.add(value)
        self.search(value)

    def search(self, text: str) -> None:
        """Note the credentials inside a URL, a header line, a script or the like."""
        for value in _credentials_in(text):
            self.add(value)
            self.add(unquote(value))
        for match in _URL_USER.finditer(text):
            self.suspect(match["user"] or "")

    def add_server(self, server: Server) -> None:
        for name, value in [*server.env.items(), *server.headers.items()]:
            self.add_named(name, value)
        for value in server.headers.values():
            self.suspect(value)
        for flag, value in pairwise(("", *server.args)):
            is_pair = re.fullmatch(r"--?[\w-]+", flag) and not value.startswith("--")
            self.add_named(flag if is_pair else "", value)
            if joined := re.fullmatch(r"([\w-]+)=(.*)", value, re.S):
                self.add_named(joined[1], joined[2])
        self.search(server.url or "")
        self.add(server.client_cert.passphrase if server.client_cert else None)


def _credentials_in(text: str) -> Iterator[str]:
    yield from _AFTER_SCHEME.findall(text)
    yield from (match["password"] or "" for match in _URL_USER.finditer(text))
    for match in _NAMED_VALUE.finditer(text):
        if names_a_credential(match[1] or match[3]):
            yield match[2] or match[4]


def _is_path(text: str) -> bool:
    # A key in base64 can start with a slash too.
    pieces = re.split(r"[\W_]+", text)
    return bool(_PATH.fullmatch(text)) and not any(map(_RANDOM_PIECE.fullmatch, pieces))


def _is_plain(text: str) -> bool:
    """Is it made of words and small numbers, as a host name, a media type or a region is?"""
    pieces = re.findall(r"[^\W_]+", text)
    return bool(_WORDS.fullmatch(text)) and all(map(_PLAIN_PIECE.fullmatch, pieces))
