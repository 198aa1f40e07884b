"""Command lines, understood without running a shell.

`split_words` splits a line as a shell would. `commands_in` and `script_in` see through `env`,
`sudo`, `timeout` and their like to what a command really runs.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from .syntax.document import Node
from .variables import PLACEHOLDER

# Programs that run one of their own arguments on this machine. Each has its own options, so we
# do not try to tell which argument: any may be the program.
_WRAPPER = re.compile(
    r"env|sudo|doas|su|runuser|nohup|g?timeout|nice|ionice|chrt|taskset|setsid|stdbuf|unbuffer"
    r"|time|xargs|exec|command|busybox|flock|script|watch|caffeinate|arch|unshare|chroot|wsl"
    r"|systemd-run|uvx?|pipx|poetry|pipenv|pdm|hatch|conda|(micro)?mamba|pixi|npx|npm|pnpm|yarn"
    r"|bunx|mise|asdf|direnv|dotenv|op"
)
_SHELL = re.compile(r"(ba|z|da|fi|k|mk|a|c|tc)?sh|cmd|powershell|pwsh")
_RUNS_A_LINE = re.compile(r"su|runuser|flock|script|npx|npm")
# Each interpreter, and the argument that makes it run code from its command line.
_INTERPRETERS = (
    (re.compile(r"python|pypy|py"), re.compile(r"-[bBdEiIOPqsSuvx]*c")),
    (re.compile(r"node|nodejs|bun|deno|tsx"), re.compile(r"-[pe]+$|--eval|--print|eval$")),
    (re.compile(r"perl|ruby|lua|osascript|rscript"), re.compile(r"-[alnpstwW0-9]*[eE]")),
    (re.compile(r"php"), re.compile(r"-r")),
    (re.compile(r"[gmn]?awk"), re.compile(r"")),
)
_SCRIPT = re.compile(r"-m|[^-].*\.(py|[cm]?[jt]s|pl|rb|php|lua)")
_MAX_WRAPPED_WORDS = 200

# Unlike a shell, we keep a backslash before a letter: it is a Windows path's or a pattern's.
_PIECE = re.compile(
    rf"""  '(?P<single>[^']*+)'  |  "(?P<double>(?:[^"\\]++|\\.)*+)"  |  \\(?P<escaped>\W)
         | {PLACEHOLDER}  |  \$\$\{{  |  [$\\]\w++  |  \$  |  [^\s'"\\$]++""",
    re.X | re.S,
)
_WORD = re.compile(rf"""(?:{re.sub(r"P<[a-z]+>", ":", _PIECE.pattern)})++ | \S""", re.X | re.S)
# Inside a word, `&`, `|` and `>` are far more often a URL's, a pattern's or a version's.
_OPERATOR = re.compile(r"^(?:[|&]|\d?[<>])|;$|&&|\$\(|`")
_BARE_VARIABLE = re.compile(r"(?<!\$)\$([A-Za-z_]\w*)")


def program_name(word: str) -> str:
    """Turn `/usr/bin/python3.12` into `python`, and `CMD.EXE` into `cmd`."""
    name = re.split(r"[/\\]", word)[-1].lower().removesuffix(".exe")
    return name.rstrip("0123456789.")


def commands_in(argv: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the command, and each one that it may be a wrapper for."""
    yield argv
    if argv and _WRAPPER.fullmatch(program_name(argv[0])):
        if program_name(argv[0]) == "env":
            argv = [part for word in argv for part in _split_string(word)]
        for start in range(1, min(len(argv), _MAX_WRAPPED_WORDS)):
            yield argv[start:]


def script_in(argv: Sequence[str]) -> str | None:
    """Return the code that the command hands to a shell or an interpreter."""
    for program, *args in commands_in(argv):
        if _takes_code(program_name(program), args):
            return " ".join(args)
    return None


def _takes_code(name: str, args: list[str]) -> bool:
    if _SHELL.fullmatch(name):
        return True
    if _RUNS_A_LINE.fullmatch(name):
        return any(re.match(r"-l?c$|--command|--call", arg) for arg in args[:3])
    flags = [flag for interpreter, flag in _INTERPRETERS if interpreter.fullmatch(name)]
    for before, arg in pairwise(["", *args] if flags else []):
        if flags[0].match(arg):
            return True
        # What follows a script or a module is that program's business.
        if before not in ("-r", "--require", "--import", "--loader") and _SCRIPT.fullmatch(arg):
            return False
    return False


def _split_string(word: str) -> list[str]:
    """`env -S` takes a whole command as one argument."""
    return re.sub(r"^(-S|--split-string=)", "", word).split()


def words_of(command: Node) -> list[Node]:
    """Return the words of a command that is typed as a list, or as one line."""
    if command.is_list:
        return command.items()
    return [command.holding(word) for word in split_words(command.text(), command)]


def split_words(line: str, node: Node) -> list[str]:
    """Return the words of a line. Placeholders stay in them, so a value never splits a word."""
    if re.search("(?:^|\\s)[\u201c\u2018]", line):
        raise node.error("has curly quotes; replace them with straight ones")
    words = []
    for word in _WORD.findall(line.replace("\\\n", "")):
        if word in ("'", '"', "\\"):
            raise node.error("has a quote or backslash left open; close it, or use an `args` list")
        if word == "#":
            raise node.error("holds a # that could start a comment; remove it, or put it in quotes")
        unquoted = _PIECE.sub(lambda piece: "_" if piece.lastgroup else piece[0], word)
        if _OPERATOR.search(unquoted):
            raise node.error(
                "holds a shell operator (such as |, &&, ; or >), but no shell is used; put the "
                "line in a script, or write `command: sh` with `args: [-c, 'the line']`"
            )
        words.append(_PIECE.sub(_unquote, word))
    return words


def _unquote(piece: re.Match[str]) -> str:
    if piece["double"] is not None:
        text = re.sub(r'\\(["\\$`])', r"\1", piece["double"])
        # With a space in it, it is likely a script whose variables are its own.
        is_script = re.search(r"\s|\\\$", piece["double"])
        return text if is_script else _BARE_VARIABLE.sub(r"${\1}", text)
    if piece.lastgroup:
        return piece[piece.lastgroup]
    return _BARE_VARIABLE.sub(r"${\1}", piece[0])
