"""Hide secrets: the values that we were told of, and whatever has the shape of a credential.

Each detector reports spans of the original text, and overlapping spans become one marker, so no
replacement can spoil another. Two rules keep this fast on floods and linear on hostile text:

- A pattern starts with a literal, and runs only if a plain substring search finds that literal.
- A pattern may read far ahead only if it then consumes what it read.
"""

import base64
import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any
from urllib.parse import quote, quote_plus

from .terminal import printable

REDACTED = "[REDACTED]"

_Span = tuple[int, int]

_MIN_SECRET = 4  # hiding every "1" or "no" would only give the value away
_MAX_PASSING = 12
_MIN_DISTINCTIVE = 8  # shorter secrets turn up by chance inside other words


class Redactor:
    """Replaces secrets with `[REDACTED]`.

    A known secret of under 4 characters is ignored, and one of under 8 is hidden only where it
    is not part of a longer word. One thread may `add` while others redact.
    """

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._spellings: frozenset[str] = frozenset()
        self._passing: dict[Hashable, dict[str, set[str]]] = {}
        self._passing_spellings: frozenset[str] = frozenset()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Hide these values too from now on, however they are quoted."""
        self._spellings |= {spelling for secret in secrets for spelling in _all_spellings(secret)}

    def add_passing(self, owner: Hashable, secrets: Iterable[str]) -> None:
        """Like `add`, for secrets that are replaced again and again. The latest few are kept."""
        held = self._passing.setdefault(owner, {})
        for secret in secrets:
            held[secret] = held.pop(secret, set()) or _all_spellings(secret)
        self._passing[owner] = dict(list(held.items())[-_MAX_PASSING:])
        every = (each for held in self._passing.values() for each in held.values())
        self._passing_spellings = frozenset().union(*every)

    def clean(self, text: str) -> str:
        """Make outside text fit for an error or a log."""
        return self.text(printable(text))[:2000]

    def text(self, text: str) -> str:
        """Return `text` without its secrets. Pass whole lines, and a PEM block in one piece."""
        if len(text) < _MIN_SECRET:
            return text
        spans = _find_credentials(text)
        for secret in chain(self._spellings, self._passing_spellings):
            if secret in text:
                spans.extend(_find_secret(text, secret))
        return _hide(text, spans) if spans else text

    def json(self, value: Any) -> Any:
        """Return a redacted copy of plain JSON data, which may be of any depth."""
        unfilled: list[tuple[Any, Any]] = []

        def start_copy(item: Any) -> Any:
            if isinstance(item, str):
                return self.text(item)
            if not isinstance(item, dict | list | tuple):
                return item
            unfilled.append((item, {} if isinstance(item, dict) else []))
            return unfilled[-1][1]

        result = start_copy(value)
        while unfilled:
            original, copy = unfilled.pop()
            if isinstance(copy, list):
                copy.extend(
                    REDACTED if _is_credential_flag(previous) else start_copy(item)
                    for previous, item in zip((None, *original), original, strict=False)
                )
                continue
            for key, item in original.items():
                shown = self.text(key) if isinstance(key, str) else key
                while shown in copy:  # two secret keys must not become one entry
                    shown = f"{shown} {len(copy)}"
                copy[shown] = REDACTED if _names_credential(str(key)) else start_copy(item)
        return result


def _hide(text: str, spans: list[_Span]) -> str:
    pieces = []
    position = 0
    for start, end in sorted(spans):
        if start >= position:
            pieces += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


# Known secrets


def _all_spellings(secret: str) -> set[str]:
    return {spelling for part in _parts(secret) for spelling in _spellings(part)}


def _parts(secret: str) -> set[str]:
    """A secret, and the pieces of it that may be printed by themselves."""
    secret = secret.strip()
    if len(secret) < _MIN_SECRET:
        return set()
    pieces = [line.strip() for line in secret.splitlines()]
    if scheme := _SCHEME.match(secret):
        pieces.append(secret[scheme.end() :])
    return {secret, *(piece for piece in pieces if len(piece) >= _MIN_DISTINCTIVE)}


def _spellings(secret: str) -> set[str]:
    raw = secret.encode(errors="surrogatepass")
    in_urls = {quote(raw), quote(raw, safe=""), quote(raw, safe="!'()*"), quote_plus(raw)}
    in_json = {json.dumps(secret, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {
        secret,
        repr(secret)[1:-1],
        *in_urls,
        *(re.sub("%..", lambda escape: escape[0].lower(), each) for each in in_urls),
        *in_json,
        *(each.replace("/", "\\/") for each in in_json),
    }


def _find_secret(text: str, secret: str) -> Iterator[_Span]:
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        if len(secret) >= _MIN_DISTINCTIVE or _stands_alone(text, start, end):
            yield start, end
        start = text.find(secret, end)


# An escape (\n, %20, a colour) ends in a letter or digit, yet a new word starts after it.
_WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%\w\w)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)")


def _stands_alone(text: str, start: int, end: int) -> bool:
    return bool(_WORD_START.match(text, start)) and not text[end : end + 1].isalnum()


# Names of credentials, as keys in JSON data and in text

_CREDENTIAL_NAME = re.compile(
    r"""
    (?: password s? | passwd | passphrase | secret s? | credential s? | authorization | cookie s?
      | (?<!page)(?<!page_)(?<!next)(?<!next_)(?<!progress)(?<!progress_)
        (?<!continuation)(?<!continuation_) token
      | (?: api | access | secret | private | signing | encryption | master | licen[sc]e | auth
          | account | subscription | app | client | ssh | admin | role ) _? key s?
      | (?:(?<![a-z])|(?<=basic)) auth | _ (?:pass | pwd) | amz_signature
    ) (?: _?\d\d? | _?base | _?value )? \Z
    """,
    re.VERBOSE,
)
_HINTS = ("token", "secret", "pass", "pwd", "key", "credential", "auth", "cookie", "sig")
_ANY_HINT = re.compile("|".join(_HINTS))
_MAX_NAME = 32  # only the end of a name says what it holds


def _names_credential(name: str) -> bool:
    name = name[-_MAX_NAME:]
    folded = name.lower().replace("-", "_").replace(" ", "_")
    if not _ANY_HINT.search(folded):
        return False
    if name.endswith("_KEY"):  # in the environment, nearly always a service's key
        return not name.endswith(("PUBLIC_KEY", "PRIMARY_KEY", "FOREIGN_KEY", "SORT_KEY"))
    return bool(_CREDENTIAL_NAME.search(folded))


def _is_credential_flag(item: object) -> bool:
    if not isinstance(item, str) or not item.startswith("--"):
        return False
    return "=" not in item and _names_credential(item)


# A name and its value in text: token=..., "password": "...", --api-key ...

_NAME_TAIL = r"(?:word|wd|phrase|orization|nature)?s?(?:_?\d\d?|_?base|_?value)?"
_SEPARATOR = r"""(?:\\{0,3}["'])?[ \t]{0,16}(?:=>|:=|=(?!=)|:(?!:))[ \t]{0,16}"""
_PAIRS = tuple(
    (hint, re.compile(rf"{hint}{_NAME_TAIL}(?P<separator>{_SEPARATOR})")) for hint in _HINTS
)
_FLAG = re.compile(r"--[a-z][a-z_-]{2,30}+(?P<separator> )(?!-)")
_REVERSED_NAME = re.compile(r"[\w-]*")
_SCHEME = re.compile(r"(?:bearer|basic|token|bot|apikey|negotiate|ntlm|dpop) +", re.IGNORECASE)
_VALUE = re.compile(
    r"""
      b? " ( (?:[^"\\\n]++|\\.)* )
    | b? ' ( (?:[^'\\\n]++|\\.)* )
    | \\{1,3}" ( (?:[^"\\\n]++|\\++[^"\n])* )                     # JSON inside a JSON string
    | \[ ( ["'][^\]\n]*+ )
    | (?![{\[]) (?P<bare> (?:[^\s"'&,;\\]++ | \\(?![nr"\\])
                           | [&,;](?![\s"'\\]|\Z|[\w.-]{1,32}[=:]) )+ )   # unless a pair follows
    """,
    re.VERBOSE,
)
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_NO_SECRET = re.compile(r"(?:null|none|true|false|undefined)\Z|\$\{|\[redacted\]", re.IGNORECASE)
_ORDINARY = re.compile(r"\W*(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,10})?\W*")
_OPAQUE = re.compile(r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[\w+/=%-]{8,}")
_PEEK = 48  # how much of a value is read to judge it


def _find_pairs(text: str, lowered: str, pattern: re.Pattern[str]) -> Iterator[_Span]:
    position = 0
    while pair := pattern.search(lowered, position):
        name_end, position = pair.span("separator")
        before = text[max(0, name_end - _MAX_NAME) : name_end]
        name = _matched(_REVERSED_NAME, before[::-1])[::-1]
        if scheme := _SCHEME.match(text, position):
            position = scheme.end()
        peek = _VALUE.match(text, position, position + _PEEK)
        if not peek:
            continue
        lead = before.removesuffix(name)
        if _is_secret_pair(lead, name, pair["separator"], text[slice(*_inner(peek))], bool(scheme)):
            span = _whole_value(text, position, name)
            yield span
            position = span[1]


def _is_secret_pair(lead: str, name: str, separator: str, value: str, has_scheme: bool) -> bool:
    """Judge `name` and the start of its `value`. `lead` is the text just before the name."""
    if not value or _NO_SECRET.match(value):
        return False
    word = name.lower()
    if word in ("key", "auth", "sig", "signature", "pass", "pwd"):  # these have other meanings
        return has_scheme or (
            separator == "="
            and not value.startswith("/")
            and (lead.endswith(("?", "&", ";")) or bool(_OPAQUE.fullmatch(value)))
        )
    if not _names_credential(name):
        return False
    if separator == " ":
        return not _ORDINARY.fullmatch(value)  # "the --token option"
    in_sentence = separator.startswith(":") and lead.endswith(" ") and lead[-2:-1].isalpha()
    if in_sentence and word in ("token", "secret", "credentials", "authorization", "cookie"):
        return has_scheme or not _ORDINARY.fullmatch(value)  # "Invalid token: expired"
    return True


def _whole_value(text: str, start: int, name: str) -> _Span:
    value = _VALUE.match(text, start)
    assert value, "a part of it matched"
    is_header = text.endswith((": ", ":"), 0, start) and name.lower().endswith(
        ("cookie", "authorization")
    )
    if value["bare"] and is_header:  # these hold several words
        return start, start + len(_matched(_REST_OF_LINE, text, start))
    return _inner(value)


def _inner(value: re.Match[str]) -> _Span:
    """The span of a value without its quotes, or the brackets that close around it."""
    start, end = value.span(value.lastindex or 0)
    if bare := value["bare"]:
        return start, start + len(bare.rstrip(")]}") or bare)
    return start, end


def _matched(pattern: re.Pattern[str], text: str, start: int = 0) -> str:
    match = pattern.match(text, start)
    return match[0] if match else ""


# Credentials that can be told by their shape

_Check = Callable[[re.Match[str]], object]


def _starts_word(match: re.Match[str]) -> object:
    return _WORD_START.match(match.string, match.start())


def _is_bearer_token(match: re.Match[str]) -> bool:
    is_challenge = match.string.startswith('="', match.end() - 1)  # Bearer realm="..."
    return not is_challenge and not _ORDINARY.fullmatch(match[1])


def _is_basic_login(match: re.Match[str]) -> bool:
    try:
        login = base64.b64decode(match[1] + "==").decode()
    except ValueError:
        return False
    return ":" in login and login.isprintable()


def _shape(literal: str, rest: str, check: _Check = bool) -> tuple[str, re.Pattern[str], _Check]:
    return literal, re.compile(re.escape(literal) + rest, re.ASCII), check


# Where a pattern has a group, only that is hidden.
_SHAPES = (
    # OpenAI, Anthropic. The look-behinds are _WORD_START, so that "task-" hides no key after it.
    _shape(
        "sk-",
        r"(?:(?<![A-Za-z0-9]...)|(?<=\\[nrt]...)|(?<=%.....)|(?<=\dm...))"
        r"(?=[\w-]{0,19}\d|[\w-]{20})[\w-]{6,}",
    ),
    _shape("sk_", r"(?:live|test)_[A-Za-z0-9]{10,}", _starts_word),  # Stripe
    _shape("rk_", r"(?:live|test)_[A-Za-z0-9]{10,}", _starts_word),
    _shape("gh", r"[pousr]_\w{6,}", _starts_word),  # GitHub
    _shape("github_pat_", r"\w{8,}"),
    _shape("glpat-", r"[\w-]{8,}"),  # GitLab
    _shape("xox", r"[a-z]-[\w-]{8,}"),  # Slack
    _shape("xapp-", r"\d-[\w-]{8,}"),
    _shape("hooks.slack.com/", r"\w{1,16}/([\w/]{16,})"),
    _shape("hf_", r"[A-Za-z0-9]{30,}"),  # Hugging Face
    _shape("npm_", r"[A-Za-z0-9]{30,}"),
    _shape("pypi-", r"Ag[\w-]{30,}"),
    _shape("AKIA", r"[A-Z0-9]{16}\b"),  # AWS
    _shape("ASIA", r"[A-Z0-9]{16}\b"),
    _shape("AIza", r"[\w-]{30,}"),  # Google
    _shape("ya29.", r"[\w.-]{20,}"),
    _shape(":AA", r"(?<=\d{6}:AA)[\w-]{30,}"),  # Telegram
    _shape("eyJ", r"[\w-]{8,}+(?:\.[\w-]++){0,4}", lambda match: "." in match[0]),  # JWT
    _shape("earer ", r"(?<=[Bb]earer ) *+([\w~+/-][\w.~+/-]*(?<!\.)=*)", _is_bearer_token),
    _shape("BEARER ", r" *+([\w~+/-][\w.~+/-]*(?<!\.)=*)", _is_bearer_token),
    _shape("asic ", r"(?<=[Bb]asic )([A-Za-z0-9+/]{4,}=*)", _is_basic_login),
    # A URL's password, unless it is a port; and a token in place of its user.
    _shape("://", r"""[^\s/:"'\[]*+:(?!\d+[/?#,'])([^\s/"<>]+|[^\s@"<>]{1,128})@"""),
    _shape("://", r"([\w-]{20,}+)(?::x-oauth-basic|:)?@"),
    _shape(
        "-----BEGIN ",
        r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[^-]*+(?:-(?!----)[^-]*+)*-----END [A-Z0-9 ]{1,50}-----"
        r"|(?:(?:\s|\\[nr])*[A-Za-z0-9+/=]{16,}+)*)",  # one that was cut short
    ),
)


def _find_credentials(text: str) -> list[_Span]:
    spans: list[_Span] = []
    for literal, pattern, check in _SHAPES:
        if literal in text:
            spans += (hit.span(hit.lastindex or 0) for hit in pattern.finditer(text) if check(hit))
    if ":" in text or "=" in text or "--" in text:
        # Positions must not shift, and U+0130 alone gets longer in lower case.
        lowered = text.replace("\u0130", "I").lower()
        for literal, pattern in (*_PAIRS, ("--", _FLAG)):
            if literal in lowered:
                spans += _find_pairs(text, lowered, pattern)
    return spans
