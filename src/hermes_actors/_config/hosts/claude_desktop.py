"""Claude Desktop. It has no projects, fills in no variables, and passes only a few on."""

from pathlib import Path

from .host import Files, Host


class ClaudeDesktop(Host):
    name, title = "claude-desktop", "Claude Desktop"
    user_file_names = ("claude_desktop_config.json",)

    def user_files(self, files: Files) -> list[Path]:
        return [files.app_settings / "Claude/claude_desktop_config.json"]
