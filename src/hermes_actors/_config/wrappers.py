"""Seeing through `env`, `sudo`, `timeout` and their like to what a command really runs."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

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
