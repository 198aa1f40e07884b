"""The faulty server's program.

It shares no code with the gateway, so that the two cannot agree on a mistake, and it imports
little, all from the standard library, so that a test can afford to start it many times.

`process` has the faults of the process, `session` the protocol, `tools` and `content` what is
served. None of them knows the transport, which hands each message to a `Session`.
"""

from .process import Process
from .script import parse_arguments
from .server import Server
from .stdio import serve_stdio


def main(argv: list[str]) -> None:
    process = Process(*parse_arguments(argv))
    process.start()
    serve_stdio(Server(process))
