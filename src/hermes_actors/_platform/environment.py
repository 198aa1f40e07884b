"""Which variables a child inherits, and which a gateway keeps of the link that started it."""

import os
import sys
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

# These describe the user and the desktop, and so are the same in every project.
_OF_THE_USER = frozenset(
    """HOME USER LOGNAME TERM SHELL TMPDIR LANG LANGUAGE TZ
    DISPLAY WAYLAND_DISPLAY XAUTHORITY DBUS_SESSION_BUS_ADDRESS""".split()  # noqa: SIM905
)
_OF_THE_PLACE = frozenset(
    """PATH HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS GIT_SSL_CAINFO
    NODE_USE_SYSTEM_CA NODE_USE_ENV_PROXY""".split()  # noqa: SIM905
)
# Windows programs that are started from WSL need these, which come in any letter case.
_INHERITED_FOR_WINDOWS = frozenset(
    """ALLUSERSPROFILE APPDATA COMMONPROGRAMFILES COMMONPROGRAMFILES(X86) COMMONPROGRAMW6432
    COMPUTERNAME COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA NUMBER_OF_PROCESSORS OS PATHEXT
    PROCESSOR_ARCHITECTURE PROGRAMDATA PROGRAMFILES PROGRAMFILES(X86) PROGRAMW6432 PUBLIC
    SYSTEMDRIVE SYSTEMROOT TEMP TMP USERDOMAIN USERNAME USERPROFILE WINDIR""".split()  # noqa: SIM905
)
# A shell changes these from one command to the next.
SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
# No child inherits these. The store's URL and key would let it read our store.
_NEVER_INHERITED = (*SHELLS_OWN, "HERMES_ACTORS_STORE", "HERMES_ACTORS_STORE_KEY")
# These set up the gateway itself: its store, its traces, its Python and its container engine.
_OF_THE_GATEWAY = ("HERMES_", "PG", "KRB5", "OTEL_", "PYTHON", "DOCKER_", "CONTAINER", "PODMAN_")
_SYSTEM_PATH = "/usr/local/bin:/opt/homebrew/bin:/usr/bin:/bin"


def shed_environment() -> dict[str, str]:
    """Drop from this process whatever may be one project's own, and return what it had."""
    before = dict(os.environ)
    for name in before:
        if name in _OF_THE_PLACE or not (is_usual(name) or name.startswith(_OF_THE_GATEWAY)):
            del os.environ[name]
    os.environ["PATH"] = _SYSTEM_PATH
    return before


def is_usual(name: str) -> bool:
    """Whether a child gets this variable without being configured to."""
    is_listed = name in _OF_THE_USER or name in _OF_THE_PLACE or name.startswith(("XDG_", "LC_"))
    return is_listed or name.upper() in _INHERITED_FOR_WINDOWS


def inherited(environ: Mapping[str, str], more: bool | Sequence[str] = False) -> dict[str, str]:
    """Return the usual variables of `environ`, and `more`: all, or those that fit these globs."""
    globs = ["*"] * more if isinstance(more, bool) else more
    return {
        name: value
        for name, value in environ.items()
        if is_usual(name)
        or (name not in _NEVER_INHERITED and any(fnmatchcase(name, glob) for glob in globs))
    }


def child_environment(own: Mapping[str, str]) -> dict[str, str]:
    """Return the few variables that a child may see of ours, with its `own` on top."""
    return {**inherited(os.environ), **own}


def helper_environment(own: Mapping[str, str]) -> dict[str, str]:
    """The same for a Python script of ours, which must find the packages that we have found."""
    return child_environment({**own, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))})
