"""In: a line of orders, a line with a length, and the spec.

Out, as lines of JSON: the server and the security schemes, or an error. Then each operation, as a
tool and the way to call it, or as the reason that it is skipped.
"""

import json
import sys

from ...._platform.limits import limit_memory
from .document import Document, Unmappable
from .operations import map_operations

_MAX_MEMORY_BYTES = 4 * 1024**3

if __name__ == "__main__":
    limit_memory(_MAX_MEMORY_BYTES)
    orders = json.loads(sys.stdin.buffer.readline())
    try:
        document = Document(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    except Unmappable as error:
        print(json.dumps({"error": str(error)}))
    else:
        server = next(iter(document.servers), None)
        print(json.dumps({"server": server, "schemes": document.schemes}))
        for item in map_operations(document, **orders):
            print(json.dumps(item))
