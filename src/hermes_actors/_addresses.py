"""A tool's address is `<source>.<original name>`, so a source's name has no dot."""


def source_name(entry_name: str) -> str:
    return entry_name.replace(".", "_")
