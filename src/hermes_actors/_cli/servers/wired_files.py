"""A host's file with links in it, and the way back.

For each such file our home has a record, which only the owner can read, since it holds the entries
as they were. The record is written first, so no kill leaves a link that `unwire` does not know.
"""

import hashlib
import os
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..._config.hosts.programs import HOSTS
from ..._config.origin import git_root
from ..._config.syntax.document import Keys, Node
from ..._config.syntax.editing import edit
from ..._config.syntax.files import parse
from ..._errors import ConfigError, GatewayError
from ..._home import draft_of, find_home, make_private_folder, replace_file
from ..._platform.locks import locking_folder
from ..._text import NotText, decode_text
from .own_files import encoded_like

_TRIES = 5
_GIT_SECONDS = 30


class Swap(msgspec.Struct, frozen=True):
    """One entry of a host's, before and after it is made a link."""

    keys: Keys
    # It is None for an override, which was not there before.
    direct: dict[str, Any] | None
    link: dict[str, Any]


class Record(msgspec.Struct, frozen=True):
    """What `unwire` needs for one file."""

    path: str
    host: str
    # The file without our links, if there was one; and the digest of the file as we left it.
    direct: bytes | None
    digest: str
    swaps: list[Swap]


def records() -> Iterator[Record]:
    return map(_load, sorted((find_home() / "wired").glob("*.json")))


def why_not_editable(path: Path) -> str | None:
    """A link to a file counts as that file too, as with a repository of dotfiles."""
    for each in dict.fromkeys([path, Path(os.path.realpath(path))]):
        if os.path.lexists(each) and _is_tracked(each):
            return f"git tracks {each}"
    return f"{path} is read-only" if path.exists() and not os.access(path, os.W_OK) else None


def with_links(text: str, path: Path, swaps: Sequence[Swap]) -> str:
    root = parse(text, path)
    for swap in swaps:
        if _entry(root, swap.keys) != swap.direct:
            raise ConfigError(
                f"{path} is unchanged: its {swap.keys[-1]} has just changed; try again"
            )
    return edit(text, path, *((it.keys, _changes(it.direct or {}, it.link)) for it in swaps))


def without_links(text: str, path: Path, swaps: Sequence[Swap]) -> str:
    """What was changed in a link since then stays changed, as does an entry that is no link now."""
    root = parse(text, path)
    edits = [_undoing(swap, now) for swap in swaps if (now := link_now(root, swap))]
    return edit(text, path, *edits) if edits else text


def _undoing(swap: Swap, now: dict[str, Any]) -> tuple[Keys, dict[str, Any]]:
    if swap.direct is None:
        return swap.keys[:-1], {swap.keys[-1]: None}
    changes = _changes(swap.link, swap.direct)
    for key, value in changes.items():
        if isinstance(now.get(key), dict):
            added = dict(it for it in now[key].items() if it not in swap.link.get(key, {}).items())
            changes[key] = {**(value or {}), **added} if added else value
    return swap.keys, changes


def link_now(root: Node, swap: Swap) -> dict[str, Any] | None:
    entry = _entry(root, swap.keys)
    is_link = entry and "--source" in str([entry.get("command"), entry.get("args")])
    return entry if is_link else None


def write_links(path: Path, host: str, swaps: Sequence[Swap]) -> None:
    def change(old: bytes | None) -> bytes:
        new = encoded_like(old or b"", with_links(_text(old, path), path, swaps), path)
        earlier = _load(place) if place.exists() else Record("", "", old, _digest(old), [])
        kept = [it for it in earlier.swaps if it.keys not in [swap.keys for swap in swaps]]
        record = Record(str(path), host, _direct(old, path, earlier), _digest(new), [*kept, *swaps])
        make_private_folder(place.parent)
        replace_file(place, msgspec.json.encode(record))
        return new

    place = _place_of(path)
    _replace(path, host, change)


def remove_links(record: Record) -> None:
    path = Path(record.path)
    _replace(path, record.host, lambda old: _direct(old, path, record))
    _place_of(path).unlink(missing_ok=True)


def _direct(data: bytes | None, path: Path, record: Record) -> bytes | None:
    if _digest(data) == record.digest:
        return record.direct
    text = _text(data, path)
    restored = without_links(text, path, record.swaps)
    return data if restored == text else encoded_like(data or b"", restored, path)


def _replace(link: Path, host: str, change: Callable[[bytes | None], bytes | None]) -> None:
    """A host may rewrite its file at any time, so it is compared again just before the rename."""
    path = Path(os.path.realpath(link))
    ready = draft_of(path)
    try:
        with locking_folder(find_home()), next(it for it in HOSTS if it.name == host).writing(link):
            for _ in range(_TRIES):
                if (new := change(old := _read(path))) == old:
                    return None
                if new is not None:
                    make_private_folder(path.parent)
                    replace_file(
                        ready, new, 0o600 if old is None else stat.S_IMODE(path.stat().st_mode)
                    )
                try:
                    if _read(path) == old:
                        return path.unlink() if new is None else os.replace(ready, path)
                finally:
                    ready.unlink(missing_ok=True)
    except OSError as error:
        raise GatewayError(f"{link} is unchanged: {error.filename}: {error.strerror}") from None
    raise GatewayError(
        f"{link} is unchanged, since it keeps changing; close its host, and try again"
    )


def _entry(root: Node, keys: Keys) -> dict[str, Any] | None:
    return node.as_typed() if (node := root.at(*keys)).is_table else None


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return dict.fromkeys(old.keys() - new.keys()) | {
        k: v for k, v in new.items() if old.get(k) != v
    }


def _is_tracked(path: Path) -> bool:
    """If git cannot tell us about a file in a repository, we take it for tracked."""
    if git_root(Path(os.path.realpath(path.parent))) is None:
        return False
    # A repository can name a monitor, which is a program that git would run.
    command = [
        "git",
        "-c",
        "core.fsmonitor=false",
        "--literal-pathspecs",
        "ls-files",
        "--",
        path.name,
    ]
    environ = {name: it for name, it in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(
            command, cwd=path.parent, env=environ, capture_output=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return bool(done.returncode or done.stdout)


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _text(data: bytes | None, path: Path) -> str:
    try:
        return decode_text(data or b"")
    except NotText as error:
        raise ConfigError(f"{path}, line {error.line}: {error}") from None


def _digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def _place_of(path: Path) -> Path:
    return find_home() / "wired" / f"{_digest(os.fsencode(path))[:32]}.json"


def _load(place: Path) -> Record:
    try:
        return msgspec.json.decode(place.read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError) as error:
        raise GatewayError(
            f"{place}, the record of a wired file, cannot be read: {error}"
        ) from None
