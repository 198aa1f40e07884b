"""Writing plugins for the tests."""

from textwrap import dedent

HEAD = "import os, time, trio\nfrom hermes_actors import HermesTool, ToolContext\n"


def plugin(folder, code, name="kit", file=None, **keys):
    """Write the file, and return its entry."""
    path = folder / (file or f"{name}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(HEAD * (path.suffix == ".py") + dedent(code))
    return {"name": name, "type": "local", "entry": str(path), **keys}
