"""From an `openapi` entry to its tools. The spec is read in a process, where it stalls no call."""

import hashlib
import logging
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import cattrs
import trio
from attrs import evolve

from ..._catalog.definitions import OfferedTool, compile_budget
from ..._catalog.names import Rank
from ..._config.models import Credential, OpenApi
from ..._http.client import NETWORK_ERRORS, explain
from ..._observe.source_log import SourceLog
from ..._platform.child import open_child
from ..._platform.environment import child_environment
from ..._platform.pipes import read_some, write_all
from ..._protocol.codec import Json, decode, encode
from ..services import Services
from ..source import Unfit
from .api_tools import ApiTools, offer
from .openapi.document import MAX_SPEC_BYTES
from .operation import Operation
from .requests import build_request, open_api_client

logger = logging.getLogger(__name__)

_MAX_TOOLS_BYTES = 64 * 1024 * 1024
_IMPORT_SECONDS = 60
_SHOWN_SKIPS = 5


async def import_spec(
    entry: OpenApi, services: Services, log: SourceLog, known: ApiTools | None
) -> ApiTools:
    """`known` is returned if the spec is the one that it was made from.

    Raises `Unfit`, whose message completes the sentence "Its spec ...".
    """
    with trio.move_on_after(_IMPORT_SECONDS):
        spec = await _read(entry)
        if len(spec) > MAX_SPEC_BYTES:
            raise Unfit("is over the limit of 64 MB")
        digest = await trio.to_thread.run_sync(lambda: hashlib.sha256(spec).hexdigest())
        if known is not None and known.digest == digest:
            return known
        head, *lines = await _convert(spec, entry, services, log)
        summary = decode(head)
        if "error" in summary:
            raise Unfit(summary["error"])
        base_url = _base_url(entry, summary["server"])
        credentials = dict(_credentials(entry.api.auth, summary["schemes"]))
        tools: list[OfferedTool] = []
        operations, skipped = {}, []
        withheld, idle = {}, list(entry.exclude)
        shared: Json = {}
        budget = compile_budget()
        for item in map(decode, lines):
            await trio.lowlevel.checkpoint()
            if "withheld" in item:
                withheld[item["withheld"]] = "left out by its entry's `include` or `exclude`"
                idle = [pattern for pattern in idle if pattern not in item["by"]]
            elif "skipped" in item:
                skipped.append(services.clean(item["skipped"]))
                log.note(f"skipped {skipped[-1]}")
            else:
                operations[item["tool"]["name"]] = way = cattrs.structure(item["way"], Operation)
                _share_definitions(item["tool"]["inputSchema"], shared)
                tools += offer(item["tool"], way, Rank.API, budget)
        for reason in skipped[:_SHOWN_SKIPS]:
            logger.warning("%s: skipped %s", entry.name, reason)
        if len(skipped) > _SHOWN_SKIPS:
            logger.warning("%s: skipped %d in all; its log has each", entry.name, len(skipped))
        if not tools:
            logger.warning("%s: no operation of its spec is offered", entry.name)
        return ApiTools(
            tools=tools,
            operations=operations,
            base_url=base_url,
            credentials=credentials,
            digest=digest,
            withheld=withheld,
            idle_excludes=idle,
        )
    raise Unfit(f"was not read within {_IMPORT_SECONDS} s")


def _share_definitions(schema: Json, shared: Json) -> None:
    """Linked models make up most of each tool, so all the tools hold one copy of each."""
    for name, definition in schema.get("$defs", {}).items():
        if definition:
            schema["$defs"][name] = shared.setdefault(name, definition)


async def _read(entry: OpenApi) -> bytes:
    def read_file(path: Path) -> bytes:
        with path.open("rb") as file:
            return file.read(MAX_SPEC_BYTES + 1)

    try:
        if not isinstance(entry.spec, str):
            return await trio.to_thread.run_sync(read_file, entry.spec, abandon_on_cancel=True)
        is_own = _origin(entry.base_url or entry.spec) == _origin(entry.spec)
        general = [it for name, it in entry.api.auth.items() if not name and not it.lacks_a_place]
        request = build_request(
            Operation(method="GET", template=entry.spec.replace("{", "%7B")),
            {},
            headers=entry.api.headers if is_own else {},
            credentials=general if is_own else (),
        )
        async with open_api_client(entry.api) as client:
            response, body = await client.fetch(request, MAX_SPEC_BYTES)
    except NETWORK_ERRORS as error:
        raise Unfit(f"cannot be read: {explain(error)}") from None
    if not response.is_success:
        target = response.headers.get("location")
        advice = f". If it is at {target}, give that address" if target else ""
        raise Unfit(f"cannot be fetched: HTTP {response.status_code}{advice}")
    return body


async def _convert(spec: bytes, entry: OpenApi, services: Services, log: SourceLog) -> list[bytes]:
    keys = entry.api.auth.values()
    taken = [
        f"header {name}" for name in (*entry.api.headers, *(key.header for key in keys)) if name
    ]
    taken += [f"query {key.query}" for key in keys if key.query]
    wanted = {"source": entry.name, "include": entry.include, "exclude": entry.exclude}
    orders = encode(wanted | {"taken": taken})
    argv = [sys.executable, "-P", "-m", f"{__package__}.openapi"]
    env = child_environment({"PYTHONPATH": ":".join(filter(None, sys.path))})
    output = bytearray()
    try:
        async with open_child(
            argv, env=env, cwd=None, log=log, families=services.families
        ) as child:
            await write_all(child.stdin, b"%s\n%d\n%s" % (orders, len(spec), spec))
            while chunk := await read_some(child.stdout):
                output += chunk
                if len(output) > _MAX_TOOLS_BYTES:
                    child.process.kill()
                    break
            status = await child.process.wait()
    except OSError as error:
        raise Unfit(f"cannot be read: {error.strerror}") from None
    if len(output) > _MAX_TOOLS_BYTES:
        raise Unfit("makes over 64 MB of tools; choose some with `include`")
    if status != 0:
        raise Unfit(f"cannot be read: {log.tail().rpartition(chr(10))[2] or 'it is too large'}")
    return bytes(output).splitlines()


def _base_url(entry: OpenApi, server: str | None) -> str:
    if entry.base_url is not None:
        return entry.base_url
    try:
        url = urljoin(entry.spec, server or "/") if isinstance(entry.spec, str) else server or ""
        scheme, host, _ = origin = _origin(url)
    except ValueError:
        scheme, host = "", None
    if scheme not in ("http", "https") or not host:
        raise Unfit("names no server that can be reached; give a `base_url`")
    has_secrets = entry.api.auth or entry.api.headers or entry.api.client_cert
    if isinstance(entry.spec, str) and has_secrets and origin != _origin(entry.spec):
        raise Unfit(f"would have your credentials sent to {url}; if so, give that as `base_url`")
    return url


def _credentials(
    given: Mapping[str, Credential], schemes: Json
) -> Iterator[tuple[str, Credential]]:
    """Let the spec's security schemes say what the entry leaves unsaid."""
    for name, credential in given.items():
        if name and name not in schemes:
            raise Unfit(f"has no security scheme {name!r}. Its schemes: {', '.join(schemes)}")
        if not name and not credential.lacks_a_place:
            yield name, credential
            continue
        candidates = [name] if name else schemes
        fitting = [(key, fit) for key in candidates if (fit := _fit(credential, schemes[key]))]
        if len(fitting) != 1:
            raise Unfit(
                f"has {len(fitting)} security schemes that `auth` fits. Put that under the name of "
                f"one ({', '.join(schemes) or 'it has none'}), or give its `type` and `header`"
            )
        yield fitting[0]


def _fit(credential: Credential, scheme: Json) -> Credential | None:
    if scheme.get("type") == "apiKey" and scheme.get("in") in ("header", "query", "cookie"):
        place = {scheme["in"]: str(scheme.get("name"))}
        fitted = evolve(credential, type="api-key", **place)
    elif str(scheme.get("scheme")).lower() == "basic":
        return credential if credential.type == "basic" else None
    else:
        fitted = evolve(credential, type="bearer")
    return fitted if credential.type in (None, fitted.type) else None


def _origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port
