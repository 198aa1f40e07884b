"""`gateway.secrets.command`: a program of the user's that prints dotenv lines."""

import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress

import psutil

from .._text import NotText, decode_text, for_the_system
from .reader import Reader, missing
from .shell import words_of
from .syntax.document import Node
from .syntax.text import MAX_BYTES

_TIMEOUT_SECONDS = 60
_FAMILY_MARK = "HERMES_ACTORS_FAMILY"


def load_secrets(section: Node, reader: Reader, environ: Mapping[str, str]) -> str | None:
    """Add its values to the variables. If it fails, return why."""
    keys = reader.known_keys(section, ("command", "timeout"))
    if "command" not in keys:
        raise missing(section, "command")
    node = keys["command"]
    argv = [reader.origin.expand_home(reader.text(word)) for word in words_of(node)]
    if not argv:
        raise node.error("is empty; give a program that prints NAME=value lines")
    if reader.origin.is_draft:
        return None
    seconds = reader.number(keys["timeout"]) if "timeout" in keys else _TIMEOUT_SECONDS
    try:
        printed = _run(argv, reader, environ, seconds)
    except (OSError, ValueError) as error:
        reader.warn(node, f"gave no secrets: {getattr(error, 'strerror', None) or error}")
        return reader.warnings[-1]
    reader.variables.add_secrets(printed, "the output of gateway.secrets.command")
    return None


def _run(argv: list[str], reader: Reader, environ: Mapping[str, str], seconds: float) -> str:
    # It writes to files, since a daemon that it starts, such as gpg-agent, would hold pipes open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as complaints:
        process = subprocess.Popen(
            list(map(for_the_system, argv)),
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=complaints,
            cwd=reader.origin.folder,
            # Such a daemon is the user's own, so it lacks the mark by which we end our children.
            env={k: for_the_system(v) for k, v in environ.items() if k != _FAMILY_MARK},
        )
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise OSError(f"it did not end within {seconds:g} s") from None
        finally:
            _end(process)
        out.seek(0)
        printed = out.read(MAX_BYTES + 1)
        complaints.seek(max(0, complaints.tell() - 300))
        last_words = " ".join(complaints.read().decode(errors="replace").split())
    if status != 0:
        raise OSError(f"it exited with status {status}. {last_words}")
    if len(printed) > MAX_BYTES:
        raise OSError("it printed over 5 MB")
    try:
        return decode_text(printed)
    except NotText as error:
        raise OSError(f"its output is not UTF-8 or UTF-16 text, at line {error.line}") from None


def _end(process: "subprocess.Popen[bytes]") -> None:
    if process.poll() is None:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.wait()
