"""It imports its folder as a top-level package, so that nothing above that is loaded."""

import importlib
import json
import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    orders = json.loads(sys.argv[1])
    front = importlib.import_module("_relay.on_http" if "url" in orders else "_relay.on_stdio")
    front.main(orders, sys.argv[2:])
