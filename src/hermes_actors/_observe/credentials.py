"""Finding credentials that nobody told us of, by their shape or by the name beside them.

Two rules keep this fast on floods and linear on hostile text:

- A pattern starts with a literal, and runs only if a plain substring search finds that literal.
- A pattern may read far ahead only if it then consumes what it read.
"""

import base64
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple


class Span(NamedTuple):
    """A stretch of text to hide."""

    start: int
    end: int
    # Put around the marker where it stands for a JSON object, so that the JSON stays valid.
    quote: str = ""


# An escape (\n, %20, a colour) ends in a letter or digit, yet a new word starts after it.
WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%\w\w)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm)")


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


def names_credential(name: str) -> bool:
    name = name[-_MAX_NAME:]
    folded = name.lower().replace("-", "_").replace(" ", "_")
    if not _ANY_HINT.search(folded):
        return False
    if name.endswith("_KEY"):  # in the environment, nearly always a service's key
        return not name.endswith(("PUBLIC_KEY", "PRIMARY_KEY", "FOREIGN_KEY", "SORT_KEY"))
    return bool(_CREDENTIAL_NAME.search(folded))


def is_credential_flag(item: object) -> bool:
    if not isinstance(item, str) or not item.startswith("--"):
        return False
    return "=" not in item and names_credential(item)


# A name and its value in text: token=..., "password": "...", --api-key ...

_NAME_TAIL = r"(?:word|wd|phrase|orization|nature)?s?(?:_?\d\d?|_?base|_?value)?"
_SEPARATOR = r"""(?P<quote>\\{0,3}["'])?[ \t]{0,16}(?:=>|:=|=(?!=)|:(?!:))[ \t]{0,16}"""
_PAIRS = tuple(
    (hint, re.compile(rf"{hint}{_NAME_TAIL}(?P<separator>{_SEPARATOR})")) for hint in _HINTS
)
_FLAG = re.compile(r"--[a-z][a-z_-]{2,30}+(?P<separator> )(?!-)")
_REVERSED_NAME = re.compile(r"[\w-]*")
SCHEME = re.compile(r"(?:bearer|basic|token|bot|apikey|negotiate|ntlm|dpop) +", re.IGNORECASE)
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
_CONTAINER = re.compile(r"\{|\[(?!REDACTED\])")
_STRUCTURE = re.compile(r"""\\++["'{}\[\]]?|["'{}\[\]]""")
_REST_OF_LINE = re.compile(r"[^\r\n]*")
_NO_SECRET = re.compile(r"(?:null|none|true|false|undefined)\Z|\$\{|\[redacted\]", re.IGNORECASE)
_ORDINARY = re.compile(r"\W*(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,10})?\W*")
_OPAQUE = re.compile(r"(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[\w+/=%-]{8,}")
_PEEK = 48  # how much of a value is read to judge it


def _find_pairs(text: str, lowered: str, pattern: re.Pattern[str]) -> Iterator[Span]:
    position = 0
    while pair := pattern.search(lowered, position):
        name_end, position = pair.span("separator")
        before = text[max(0, name_end - _MAX_NAME) : name_end]
        name = _matched(_REVERSED_NAME, before[::-1])[::-1]
        quote = pair["quote"] if "quote" in pattern.groupindex else None
        if quote and _CONTAINER.match(text, position) and names_credential(name):
            yield (span := _container(text, position, quote))
            position = span.end
            continue
        if scheme := SCHEME.match(text, position):
            position = scheme.end()
        peek = _VALUE.match(text, position, position + _PEEK)
        if not peek:
            continue
        lead, (start, end, _) = before.removesuffix(name), _inner(peek)
        if _is_secret_pair(lead, name, pair["separator"], text[start:end], bool(scheme)):
            span = _whole_value(text, position, name)
            yield span
            position = span.end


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
    if not names_credential(name):
        return False
    if separator == " ":
        return not _ORDINARY.fullmatch(value)  # "the --token option"
    in_sentence = separator.startswith(":") and lead.endswith(" ") and lead[-2:-1].isalpha()
    if in_sentence and word in ("token", "secret", "credentials", "authorization", "cookie"):
        return has_scheme or not _ORDINARY.fullmatch(value)  # "Invalid token: expired"
    return True


def _whole_value(text: str, start: int, name: str) -> Span:
    value = _VALUE.match(text, start)
    assert value, "a part of it matched"
    is_header = text.endswith((": ", ":"), 0, start) and name.lower().endswith(
        ("cookie", "authorization")
    )
    if value["bare"] and is_header:  # these hold several words
        return Span(start, start + len(_matched(_REST_OF_LINE, text, start)))
    return _inner(value)


def _inner(value: re.Match[str]) -> Span:
    """The span of a value without its quotes, or the brackets that close around it."""
    start, end = value.span(value.lastindex or 0)
    if bare := value["bare"]:
        return Span(start, start + len(bare.rstrip(")]}") or bare))
    return Span(start, end)


def _container(text: str, start: int, quote: str) -> Span:
    """The object or array that begins at `start`. One that was cut short runs to the end."""
    depth, is_in_string = 0, False
    for token in _STRUCTURE.finditer(text, start):
        if token[0][-1] == quote[-1]:
            # Within JSON that is itself in a string, each backslash is written twice.
            is_in_string ^= (len(token[0]) - len(quote)) % (2 * len(quote)) == 0
        elif not is_in_string and token[0][-1] in "{[]}":
            depth += 1 if token[0][-1] in "{[" else -1
            if not depth:
                return Span(start, token.end(), quote)
    return Span(start, len(text), quote)


def _matched(pattern: re.Pattern[str], text: str, start: int = 0) -> str:
    match = pattern.match(text, start)
    return match[0] if match else ""


# A name that is itself a value: {"name": "X-Api-Key", "value": ...}, ["--token", ...]

_QUOTE = r"""\\{0,3}["']"""
_VALUE_KEY = re.compile(rf"""value(?<=["']value){_QUOTE} ?: ?""")
_NAME_KEY = re.compile(rf"""["'](?:name|key|header|field){_QUOTE} ?: ?{_QUOTE}([\w .-]{{1,64}})""")
_NEXT_ITEMS = tuple(
    (hint, re.compile(rf"{hint}{_NAME_TAIL}(?P<separator>{_QUOTE}, ?)(?={_QUOTE})"))
    for hint in _HINTS
)
_ITEM_START = re.compile(rf"""(?:\[{_QUOTE}|["'](?=--))([\w-]+)\Z""")
_NEAR = 200  # how far from a value its name is looked for


def _find_named_values(text: str, lowered: str) -> Iterator[Span]:
    position = 0
    while key := _VALUE_KEY.search(lowered, position):
        position = key.end()
        if value := _VALUE.match(text, position):
            position = value.end()
            before = lowered[max(0, key.start() - _NEAR) : key.start()].rpartition("{")[2]
            after = lowered[position : position + _NEAR].partition("}")[0]
            if any(names_credential(name) for name in _NAME_KEY.findall(f"{before} {after}")):
                yield _inner(value)


def _find_next_items(text: str, lowered: str, pattern: re.Pattern[str]) -> Iterator[Span]:
    position = 0
    while pair := pattern.search(lowered, position):
        name_end, position = pair.span("separator")
        item = _ITEM_START.search(text, max(0, name_end - 2 * _MAX_NAME), name_end)
        if item and names_credential(item[1]) and (value := _VALUE.match(text, position)):
            yield _inner(value)
            position = value.end()


# Credentials that can be told by their shape

_Check = Callable[[re.Match[str]], object]


def _starts_word(match: re.Match[str]) -> object:
    return WORD_START.match(match.string, match.start())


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
    # OpenAI, Anthropic. The look-behinds are WORD_START, so that "task-" hides no key after it.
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


# What code and manuals write in place of a credential: `${token}`, `<password>`, `YOUR_API_KEY`.
_STAND_IN = re.compile(rf"[$<{{*]|%[s(]|\A(?=\D*\Z).*?(?:{_ANY_HINT.pattern}|jwt)", re.IGNORECASE)


def find_unmistakable(text: str) -> list[Span]:
    """Credentials that are told by their shape alone."""
    return [it for it in _find_shapes(text) if not _STAND_IN.search(text[it.start : it.end])]


def find_likely(text: str) -> list[Span]:
    """Also whatever stands beside the name of a credential."""
    spans = _find_shapes(text)
    if ":" in text or "=" in text or "--" in text or "," in text:
        # Positions must not shift, and U+0130 alone gets longer in lower case.
        lowered = text.replace("\u0130", "I").lower()
        if "--" in lowered:
            spans += _find_pairs(text, lowered, _FLAG)
        if _ANY_HINT.search(lowered):
            for literal, pattern in _PAIRS:
                if literal in lowered:
                    spans += _find_pairs(text, lowered, pattern)
            spans += _find_named_values(text, lowered)
            for literal, pattern in _NEXT_ITEMS:
                if literal in lowered:
                    spans += _find_next_items(text, lowered, pattern)
    return spans


def _find_shapes(text: str) -> list[Span]:
    spans: list[Span] = []
    for literal, pattern, check in _SHAPES:
        if literal in text:
            hits = filter(check, pattern.finditer(text))
            spans += (Span(*hit.span(hit.lastindex or 0)) for hit in hits)
    return spans
