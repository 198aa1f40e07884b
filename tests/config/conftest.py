import textwrap

import pytest

from hermes_actors import load_config


class Loader:
    """Loads text as a user with a home and an environment of their own would."""

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.environ = {
            "HOME": str(self.home),
            "HERMES_ACTORS_HOME": str(self.home / ".hermes-actors"),
            "HERMES_MANAGED_DIR": str(folder / "managed"),
            "TOKEN": "tok3n-Value99",
            "EMPTY": "",
        }

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def load(self, source=None, *, profile=None, **environ):
        return load_config(source, environ=self.environ | environ, profile=profile)

    def file(self, content, name="c.yaml", **environ):
        return self.load(self.write(name, content), **environ)

    def entry(self, lines, **environ):
        """Load the server `a`, whose keys start on line 3. Its neighbour must never suffer."""
        text = f"mcp_servers:\n  a:\n{textwrap.indent(lines, '    ')}\n  b: {{command: b}}\n"
        config = self.file(text, **environ)
        assert config.servers[-1].name == "b"
        return config

    def server(self, lines, **environ):
        config = self.entry(lines, **environ)
        assert config.refused == {}
        server, _ = config.servers
        return server

    def refusal(self, lines, **environ):
        config = self.entry(lines, **environ)
        assert len(config.servers) == 1
        return config.refused["a"]

    def warning(self, lines, **environ):
        config = self.entry(lines, **environ)
        assert config.refused == {}
        (warning,) = config.warnings
        return warning


@pytest.fixture
def loader(tmp_path):
    return Loader(tmp_path)
