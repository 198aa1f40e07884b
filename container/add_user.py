"""Adds the user `gateway`. Takes its id, its home folder, and more folders for it to own."""

import os
import sys

number, folders = int(sys.argv[1]), sys.argv[2:]

# Programs such as ssh refuse to run for an id that has no name.
with open("/etc/passwd", "a") as users:
    print(f"gateway:x:{number}:{number}::{folders[0]}:/usr/sbin/nologin", file=users)
with open("/etc/group", "a") as groups:
    print(f"gateway:x:{number}:", file=groups)

for folder in folders:
    os.makedirs(folder, mode=0o700)
    os.chown(folder, number, number)
