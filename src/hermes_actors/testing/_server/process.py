"""How the process starts, what it writes besides messages, and how it ends or fails to."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from .. import _faulty, _remote

    Script = _faulty.FaultyServer
    Listening = _remote.Listening
else:
    # These have the same attributes, with paths as text, and spare the cost of importing attrs.
    from types import SimpleNamespace

    Script = Listening = SimpleNamespace

# Hung servers and grandchildren end after this long, in case a failed test leaves them behind.
LINGER_SECONDS = 3600

_NOISE = b"noise " * 13 + b".\n"


class Process:
    """This process, which acts out `script`. `argv` has the arguments that a test added."""

    def __init__(self, script: Script, argv: list[str]) -> None:
        self.script = script
        self.argv = argv
        self.grandchildren: list[int] = []
        self._hung = False
        self._stdout_lock = threading.Lock()

    def start(self, on_recorded: Callable[[], None] = lambda: None) -> None:
        """Act out the start. Returns only if the server is to serve."""
        script = self.script
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if script.grandchild:
            self._spawn_grandchild()
        _ignore_sigterm(script.ignore_sigterm)
        # This is decided first, since a test may change the files once the journal shows the start.
        doomed = self._must_fail()
        self.record("start", grandchildren=self.grandchildren)
        on_recorded()
        self.write_stdout(raw_bytes(script.banner))
        self.flood_stderr(script.stderr_flood)
        self.write_stderr(raw_bytes(script.stderr))
        time.sleep(script.start_delay)
        if doomed:
            self.exit()
        if script.on_start == "hang":
            self.hang()

    def exit(self, status: int | None = None) -> NoReturn:
        os._exit(self.script.exit_status if status is None else status)

    def hang(self) -> NoReturn:
        """Stop this thread, and every other when it next reads or writes a message."""
        self._hung = True
        self.linger()

    def stall_if_hung(self) -> None:
        if self._hung:
            self.linger()

    def linger(self) -> NoReturn:
        time.sleep(LINGER_SECONDS)
        self.exit()

    def record(self, event: str, **fields: object) -> None:
        if self.script.journal is not None:
            record = {"version": 1, "event": event, "pid": os.getpid(), "time": time.time()}
            append_line(self.script.journal, "\n" + json.dumps(record | fields))

    def write_stdout(self, data: bytes) -> None:
        with self._stdout_lock:
            _write_all(1, data)

    def write_stderr(self, data: bytes) -> None:
        _write_all(2, data)

    def flood_stderr(self, size: int) -> None:
        block = _NOISE * 1000
        for written in range(0, size, len(block)):
            self.write_stderr(block[: size - written])

    def close_stdout(self) -> None:
        # If descriptor 1 were left free, the next file to be opened would get it.
        with self._stdout_lock, open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)

    def environment(self) -> dict[str, str]:
        """The variables that we were given. `os.environ` may have Python's own LC_CTYPE too."""
        try:
            with open("/proc/self/environ", "rb") as file:
                pairs = [os.fsdecode(pair).partition("=") for pair in file.read().split(b"\0")]
        except OSError:
            return dict(os.environ)
        return {name: value for name, _, value in pairs if name}

    def _must_fail(self) -> bool:
        script = self.script
        return (
            script.on_start == "exit"
            or (script.fail_while is not None and os.path.exists(script.fail_while))
            or (script.fail_starts > 0 and self._earlier_starts() < script.fail_starts)
        )

    def _earlier_starts(self) -> int:
        if self.script.journal is None or not os.path.exists(self.script.journal):
            return 0
        with open(self.script.journal, "rb") as file:
            return sum(line.startswith(b'{"version": 1, "event": "start"') for line in file)

    def _spawn_grandchild(self) -> None:
        import subprocess  # It is slow to import, and seldom needed.

        # An ignored signal is inherited, so the grandchild is never briefly mortal.
        _ignore_sigterm(self.script.grandchild_ignores_sigterm)
        output = None if self.script.grandchild_holds_stdout else subprocess.DEVNULL
        grandchild = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", f"import time; time.sleep({LINGER_SECONDS})"],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=self.script.grandchild == "session",
        )
        self.grandchildren.append(grandchild.pid)


def raw_bytes(text: str) -> bytes:
    """UTF-8, except that U+DC80 to U+DCFF stand for the invalid bytes 0x80 to 0xFF."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def append_line(path: str | os.PathLike[str], line: str) -> None:
    # It is one write in append mode, so that threads and processes can share the file.
    with open(path, "ab", buffering=0) as file:
        file.write(raw_bytes(line + "\n"))


def _ignore_sigterm(ignore: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN if ignore else signal.SIG_DFL)


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    except BrokenPipeError:
        pass  # Only the script decides whether the server outlives its client.
