"""Writes a tar of a file system with nothing but this Python and its standard library in it."""

import re
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

LEFT_OUT = re.compile(r"/(site-packages|test|idlelib|ensurepip|lib2to3|config-.*)/|\.opt-\d\.pyc")

python = Path(sys.executable).resolve()
library = Path(sysconfig.get_path("stdlib"))
files = [path for path in library.rglob("*") if path.is_file() and not LEFT_OUT.search(str(path))]
compiled = [python, *(path for path in files if path.suffix == ".so")]
linked = subprocess.run(["ldd", *compiled], capture_output=True, text=True, check=False).stdout
files += [python, *map(Path, set(re.findall(r"(/\S+) \(0x", linked)))]

with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as tar:
    for path in files:
        tar.add(path)
    link = tarfile.TarInfo("usr/local/sbin/python3")
    link.type, link.linkname = tarfile.SYMTYPE, str(python)
    tar.addfile(link)
