"""The faulty server's program.

It shares no code with the gateway, so that the two cannot agree on a mistake, and it imports
little, all from the standard library, so that a test can afford to start it many times.

`process` has the faults of the process, `session` the protocol, `tools` and `content` what is
served. None of them knows the transport, which hands each message to a `Session`.
"""

from .process import Process
from .script import Listening, parse_arguments
from .stdio import serve_stdio


def main(argv: list[str]) -> None:
    script, listen, other_arguments = parse_arguments(argv)
    process = Process(script, other_arguments)
    if listen is None:
        serve_stdio(process)
    from .network.listener import serve_network  # Slow to import, so stdio goes without.

    serve_network(process, Listening(**listen["options"]), listen["port"], listen["path"])
