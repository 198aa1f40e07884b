"""Child processes that never outlive us. The POSIX-only code is here and in `_wire.pipes`."""
