"""From an `openapi` entry to its tools. The spec is read in a process, where it stalls no call."""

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
from ..._observe.source_log import SourceLog
from ..._platform.child import Child, open_child
from ..._platform.environment import helper_environment
from ..._platform.pipes import read_some, write_all
from ..._protocol.codec import Json, decode, encode
from ..services import Services
from ..source import Unfit
from .api_tools import ApiTools, Unreachable, offer
from .operation import Operation
from .spec_files import SpecFiles, open_spec

logger = logging.getLogger(__name__)

_MAX_TOOLS_BYTES = 64 * 1024 * 1024
_IMPORT_SECONDS = 60
# A busy machine may be to blame for a reading that took too long.
_PATIENCE_SECONDS = 600
_SHOWN_PROBLEMS = 5


async def import_spec(
    entry: OpenApi, services: Services, log: SourceLog, known: ApiTools | None, parts: set[Path]
) -> ApiTools:
    """Read a spec, and return its tools. If it has not changed, those are the `known` ones.

    The spec's other files on this machine are added to `parts`, whether it loads or not.
    Raises `Unfit`, whose message completes the sentence "Its spec ...".
    """
    with trio.move_on_after(_IMPORT_SECONDS):
        async with open_spec(entry, services, parts) as place:
            files = SpecFiles(place)
            spec = await files.read_spec()
            if known is not None and await files.are_as(known.digests):
                return known
            lines = await _convert(spec, files, entry, services, log)
        return evolve(await _collect(lines, entry, services, log), digests=files.digests)
    raise Unreachable(f"was not read within {_IMPORT_SECONDS} s", _PATIENCE_SECONDS)


async def _collect(
    lines: list[bytes], entry: OpenApi, services: Services, log: SourceLog
) -> ApiTools:
    if error := decode(lines[-1]).get("error"):
        raise Unfit(error)
    summary = decode(lines[0])
    base_url = _base_url(entry, summary["server"])
    credentials = dict(_credentials(entry.api.auth, summary["schemes"]))
    tools: list[OfferedTool] = []
    operations, skipped = {}, []
    withheld, idle = {}, list(entry.exclude)
    shared: Json = {}
    budget = compile_budget()
    for item in map(decode, lines[1:]):
        await trio.lowlevel.checkpoint()
        if "withheld" in item:
            withheld[item["withheld"]] = "left out by its entry's `include` or `exclude`"
            idle = [pattern for pattern in idle if pattern not in item["by"]]
        elif "skipped" in item:
            skipped.append(f"skipped {services.clean(item['skipped'])}")
        else:
            _share_definitions(item["tool"]["inputSchema"], shared)
            way = cattrs.structure(item["way"], Operation)
            offered, operations[item["tool"]["name"]] = offer(item["tool"], way, Rank.API, budget)
            tools += offered
    flaws = [f"tool {it.definition['name']!r}: {flaw}" for it in tools for flaw in it.warnings]
    _report(entry.name, [*skipped, *map(services.clean, flaws)], log)
    if skipped and not tools:
        raise Unfit(f"has no operation that can be used: {skipped[0]}")
    if not tools and not withheld:
        raise Unfit("has no operations")
    if not tools:
        logger.warning("%s: no operation of its spec is offered", entry.name)
    return ApiTools(
        tools=tools,
        operations=operations,
        base_url=base_url,
        credentials=credentials,
        withheld=withheld,
        idle_excludes=idle,
    )


def _report(source: str, problems: list[str], log: SourceLog) -> None:
    for problem in problems:
        log.note(problem)
    for problem in problems[:_SHOWN_PROBLEMS]:
        logger.warning("%s: %s", source, problem)
    if len(problems) > _SHOWN_PROBLEMS:
        logger.warning("%s: %d such problems in all; its log has each", source, len(problems))


def _share_definitions(schema: Json, shared: Json) -> None:
    """Linked models make up most of each tool, so all the tools hold one copy of each."""
    for name, definition in schema.get("$defs", {}).items():
        if definition:
            schema["$defs"][name] = shared.setdefault(name, definition)


async def _convert(
    spec: bytes, files: SpecFiles, entry: OpenApi, services: Services, log: SourceLog
) -> list[bytes]:
    keys = entry.api.auth.values()
    taken = [
        f"header {name}" for name in (*entry.api.headers, *(key.header for key in keys)) if name
    ]
    taken += [f"query {key.query}" for key in keys if key.query]
    wanted = {"source": entry.name, "include": entry.include, "exclude": entry.exclude}
    orders = encode(wanted | {"taken": taken, "location": files.location})
    argv = [sys.executable, "-P", "-m", f"{__package__}.openapi"]
    env = helper_environment({})
    failure = None
    try:
        async with open_child(
            argv, env=env, cwd=None, log=log, families=services.families
        ) as child:
            await write_all(child.stdin, b"%s\n%s" % (orders, _framed(spec)))
            try:
                lines = await _converse(child, files)
            except Unfit as error:  # It is raised below, where no exception group wraps it.
                failure = error
                child.process.kill()
            status = await child.process.wait()
    except OSError as error:
        raise Unreachable(f"cannot be read: {error.strerror}") from None
    if failure is not None:
        raise failure
    if status != 0:
        why = log.tail().rpartition("\n")[2] or "it is too large"
        raise Unreachable(f"cannot be read: {why}", _PATIENCE_SECONDS)
    return lines


async def _converse(child: Child, files: SpecFiles) -> list[bytes]:
    """Send the converter the files that it asks for, and return its other lines."""
    lines: list[bytes] = []
    unread, size = bytearray(), 0
    while chunk := await read_some(child.stdout):
        if (size := size + len(chunk)) > _MAX_TOOLS_BYTES:
            raise Unfit("makes over 64 MB of tools; choose some with `include`")
        unread += chunk
        if b"\n" in chunk:
            *whole, unread = unread.split(b"\n")
            lines += map(bytes, whole)
            if lines[-1].startswith(b'{"wants"'):
                for part in await files.read_parts(decode(lines.pop())["wants"]):
                    await write_all(child.stdin, _framed(part))
    return lines


def _framed(file: bytes | str) -> bytes:
    return b"%d\n%s" % (len(file), file) if isinstance(file, bytes) else encode(file) + b"\n"


def _base_url(entry: OpenApi, server: str | None) -> str:
    if entry.base_url is not None:
        return entry.base_url
    try:
        url = urljoin(entry.spec if isinstance(entry.spec, str) else "https:", server or "/")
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
