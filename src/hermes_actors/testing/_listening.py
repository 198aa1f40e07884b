"""How a faulty server behaves on the network."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

import attrs
from attrs.validators import deep_mapping, gt, in_, instance_of, matches_re, optional

Transport = Literal["http", "sse", "websocket"]
Expired = Literal["404", "400_text", "400_json", "200_error"]

_ONE_LINE = matches_re(r"[^\r\n]*")
_HTTP_ONLY = ("json_replies", "stateless", "get_stream", "requests_on_get_stream", "resumable")
_TRANSPORTS_OF: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_HTTP_ONLY, ("http",)),
    "session_idle": ("http", "sse"),
    "expired": ("http", "sse"),
    "sse_endpoint": ("sse",),
}


def _file(path: str | os.PathLike[str] | None) -> Path | None:
    if path is not None and not os.path.isfile(path):
        raise FileNotFoundError(f"no certificate or key at {os.fspath(path)!r}")
    return None if path is None else Path(path).absolute()


def _certificate_and_key(
    paths: Sequence[str | os.PathLike[str]] | None,
) -> tuple[Path, Path] | None:
    if paths is None:
        return None
    if isinstance(paths, list | tuple) and len(paths) == 2:
        certificate, key = map(_file, paths)
        if certificate and key:
            return certificate, key
    raise TypeError(f"'tls' must be the paths (certificate, key) (got {paths!r})")


def _headers(headers: Mapping[str, str]) -> dict[str, str]:
    return dict(headers)


@attrs.frozen(kw_only=True)
class Listening:
    """The arguments of `FaultyServer.listening`, which docs/testing.md describes."""

    transport: Transport = attrs.field(validator=in_(get_args(Transport)))

    json_replies: bool = False
    stateless: bool = False
    get_stream: bool = True
    requests_on_get_stream: bool = False
    resumable: bool = False
    session_idle: float | None = attrs.field(default=None, validator=optional(gt(0)))
    expired: Expired = attrs.field(default="404", validator=in_(get_args(Expired)))
    sse_endpoint: str = attrs.field(default="/messages?session={session}", validator=_ONE_LINE)

    require_headers: dict[str, str] = attrs.field(
        factory=dict, converter=_headers, validator=deep_mapping(instance_of(str), instance_of(str))
    )
    tls: tuple[Path, Path] | None = attrs.field(default=None, converter=_certificate_and_key)
    client_ca: Path | None = attrs.field(default=None, converter=_file)
    web_page: bool = False
    redirect_to: str | None = attrs.field(default=None, validator=optional(_ONE_LINE))

    def __attrs_post_init__(self) -> None:
        fields = attrs.fields_dict(Listening)
        for name, transports in _TRANSPORTS_OF.items():
            if self.transport not in transports and getattr(self, name) != fields[name].default:
                raise ValueError(f"{name} is for {' and '.join(transports)}, not {self.transport}")
        if self.client_ca is not None and self.tls is None:
            raise ValueError("client_ca needs tls=(certificate, key)")
        for name in "requests_on_get_stream", "resumable":
            if getattr(self, name) and (self.stateless or not self.get_stream):
                raise ValueError(f"{name} needs the GET stream of a server with sessions")
