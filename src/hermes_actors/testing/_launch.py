"""Run by path. Imports `_server` as a top-level package, so that nothing above it is loaded."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(__file__))
    __import__("_server").main(sys.argv[1:])
