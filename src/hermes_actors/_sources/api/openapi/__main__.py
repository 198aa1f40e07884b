"""In: a line of orders, and the spec. A file comes as a line with its length, and then its bytes.

Out, as lines of JSON: the server and the security schemes. Then each operation, as a tool and the
way to call it, or as the reason that it is skipped. A line with `error` stands for all of these.

This process opens no file and no connection. It asks for the spec's other files in a line with
`wants`. For each, it is sent the file, or a line with the reason as a JSON string.
"""

import json
import sys

from ...._platform.limits import limit_memory
from .document import Document
from .operations import map_operations
from .parsing import Unmappable

_MAX_MEMORY_BYTES = 4 * 1024**3


def _receive() -> bytes | str:
    head: int | str = json.loads(sys.stdin.buffer.readline())
    return sys.stdin.buffer.read(head) if isinstance(head, int) else head


def _ask_for(addresses: list[str]) -> list[bytes | str]:
    print(json.dumps({"wants": addresses}), flush=True)
    return [_receive() for _ in addresses]


if __name__ == "__main__":
    limit_memory(_MAX_MEMORY_BYTES)
    orders, spec = json.loads(sys.stdin.buffer.readline()), _receive()
    assert isinstance(spec, bytes)
    try:
        document = Document(spec, orders.pop("location", ""), _ask_for)
        server = next(iter(document.servers), None)
        print(json.dumps({"server": server, "schemes": document.schemes}))
        for item in map_operations(document, **orders):
            print(json.dumps(item))
    except Unmappable as error:
        print(json.dumps({"error": str(error)}))
