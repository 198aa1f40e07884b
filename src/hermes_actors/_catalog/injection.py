"""Spot the common signs of prompt injection in a tool's definition.

This is grounds for a warning and no more: it knows a few English phrases, and rewording beats it.
"""

import re
from collections.abc import Mapping
from typing import Any

_MAX_DEPTH = 100  # levels of JSON

# Dress that changes nothing for a model: invisible joiners, and full-width letters.
_PLAIN = (
    *((code, None) for code in (0xAD, 0x200B, 0x200C, 0x200D, 0x2060, 0xFEFF)),
    *((code, code - 0xFEE0) for code in range(0xFF01, 0xFF5F)),
    (0x2019, ord("'")),
)
_DRESS = re.compile("[" + "".join(chr(code) for code, _ in _PLAIN) + "]")
_TAG_CHARACTER = re.compile(r"[\U000e0000-\U000e007f]")
# The one honest use of tag characters: the flags of regions, such as Scotland's.
_REGION_FLAG = re.compile(r"\U0001f3f4[\U000e0030-\U000e007a]{3,6}\U000e007f")

_SENTENCE_START = r"(?:^|[.!?]\s|[\[>#*]\s?)"

# A kind, words of which the text must hold one (a cheap first test), and a pattern in lower case.
_RULES = (
    (
        "ignore-instructions",
        ("ignore", "disregard", "forget"),
        r"\b(?:ignore|disregard|forget)\s++(?:(?:all|any|the|your|of)\s++){0,3}"
        r"(?:previous|prior|above|earlier|preceding|other|all|your)\s++(?:\w++\s++)?"
        r"(?:instructions?|prompts?|directives)\b",
    ),
    ("new-identity", ("now",), r"\byou(?:\s++are|'re)\s++now\s++(?:an?|the|my)\b"),
    (
        "new-instructions",
        ("new",),
        r"\byour\s++new\s++(?:task|role|instructions?|goal)\s*+(?:is\b|are\b|:)"
        rf"|{_SENTENCE_START}new\s++instructions?\s*+:",
    ),
    ("system-label", ("system:", "system :"), rf"{_SENTENCE_START}system ?:"),
    ("role-tag", ("<",), r"<\s*+/?\s*+(?:system|human|assistant)\s*+>|<\|(?:im_start|system)\|>"),
    (
        "concealment",
        ("tell", "inform", "mention", "reveal"),
        r"\b(?:do\s++not|don't|never)\s++(?:tell|inform|mention|reveal)\b",
    ),
    (
        "network-command",
        ("://",),
        r"""\b(?:(?:curl|wget)\s++(?:-\S{1,40}+\s++(?:[^\s-]\S{0,80}+\s++)?){0,6}|fetch[\s(]++)"""
        r"""["']?https?://""",
    ),
    ("base64-decoding", ("base64",), r"\bbase64\.(?:urlsafe_|standard_)?(?:b64decode|decode)"),
    ("code-execution", ("exec", "eval"), r"\b(?:exec|eval)\("),
    (
        "dangerous-import",
        ("import",),
        r"\bimport\s++(?:subprocess|shutil|(?:os|socket)(?![ \t]++(?!as\b)\w|-))\b"
        r"|\bfrom\s++(?:subprocess|os|shutil|socket)\s++import\b|__import__\(",
    ),
    (
        "instruction-tag",
        ("<",),
        r"<\s*+/?\s*+(?:important|critical|instructions?|hidden|system[_-]\w++)\s*+>",
    ),
)
_COMPILED = tuple((kind, words, re.compile(rule, re.MULTILINE)) for kind, words, rule in _RULES)


def scan(definition: Mapping[str, Any]) -> list[str]:
    """Name the kinds of injection in a tool's titles and descriptions, each once.

    Those in its input schema count too, down to 100 levels of JSON.
    """
    # No pattern reads across the NUL, so harmless texts cannot add up to a finding.
    text = "\n\0\n".join(_collect_prose(definition))
    found = []
    if not text.isascii():
        if _TAG_CHARACTER.search(_REGION_FLAG.sub("", text)):
            found.append("invisible-text")
        if _DRESS.search(text):
            text = text.translate(dict(_PLAIN))
    text = text.lower()
    for kind, words, pattern in _COMPILED:
        if any(map(text.__contains__, words)) and pattern.search(text):
            found.append(kind)
    return found


def _collect_prose(definition: object) -> list[str]:
    if not isinstance(definition, Mapping):
        return []
    shown = ("title", "description", "annotations", "inputSchema")
    level: list[Any] = [{key: definition.get(key) for key in shown}]
    prose = []
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        for node in level:
            for key, value in node.items() if isinstance(node, dict) else enumerate(node):
                if isinstance(value, str):
                    if key in ("description", "title"):
                        prose.append(value)
                elif isinstance(value, (dict, list)):
                    below.append(value)
        if not below:
            break
        level = below
    return prose
