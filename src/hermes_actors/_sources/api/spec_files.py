"""Reading a spec, and the other files that it refers to.

A spec is somebody else's text, and what it refers to can end up before a model. So a `$ref` stays
within the spec's folder or origin, and never reaches a file of the gateway's own.

What is raised here is `Unfit`, whose message completes the sentence "Its spec ...".
"""

import hashlib
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import httpx2
import trio

from ..._config.models import OpenApi
from ..._config.personal import common_headers
from ..._http.client import NETWORK_ERRORS, HttpClient, explain, origin_of
from ..._http.statuses import is_server_failure
from ..services import Services
from ..source import Unfit
from .api_tools import Unreachable
from .openapi.parsing import MAX_SPEC_BYTES
from .operation import Operation
from .requests import build_request, open_api_client

_MAX_FILES = 5000
_AT_ONCE = 8
_SUFFIXES = (".json", ".yaml", ".yml")
# A proxy may answer with any status, such as 404, while the API behind it starts.
_PATIENCE_SECONDS = 600


@asynccontextmanager
async def open_spec(
    entry: OpenApi, services: Services, parts: set[Path]
) -> AsyncIterator["_Folder | _Origin"]:
    """Each file on this machine that is asked for is added to `parts`, even if it is missing."""
    if isinstance(entry.spec, Path):
        yield _Folder(entry.spec, services, parts)
        return
    try:
        async with open_api_client(entry.api) as client:
            yield _Origin(entry, client)
    except NETWORK_ERRORS as error:
        raise Unreachable(f"cannot be read: {explain(error)}") from None


class SpecFiles:
    """One reading of a spec, within the limits on all its files together."""

    def __init__(self, place: "_Folder | _Origin") -> None:
        self._place = place
        self._size = 0
        # Where the spec turned out to be, as a URL. Its references start from there.
        self.location = ""
        # The hash of each file that has been read, by address. The spec itself is under "".
        self.digests: dict[str, str] = {}

    async def read_spec(self) -> bytes:
        self.location, spec = await self._place.read_spec()
        self._size, self.digests = 0, {}
        await self._count("", spec)
        return spec

    async def read_parts(self, addresses: Iterable[str]) -> list[bytes | str]:
        """Return each file, or else the words for why it cannot be had."""

        async def read_some() -> None:
            for address in waiting:
                found[address] = await self._place.read_part(urljoin(self.location, address))
                await self._count(address, found[address])

        found: dict[str, bytes | str] = dict.fromkeys(addresses, "")
        if len(self.digests) + len(found) > _MAX_FILES:
            raise Unfit(f"is in more than {_MAX_FILES:,} files")
        waiting = iter(found)
        try:
            async with trio.open_nursery() as nursery:
                for _ in range(_AT_ONCE):
                    nursery.start_soon(read_some)
        except* Unfit as errors:
            raise errors.exceptions[0] from None
        return list(found.values())

    async def are_as(self, digests: Mapping[str, str]) -> bool:
        """Whether the spec, which has just been read, and its parts are what they were."""
        if self.digests[""] != digests[""]:
            return False
        trial = SpecFiles(self._place)
        trial.location = self.location
        await trial.read_parts(filter(None, digests))
        return self.digests | trial.digests == digests

    async def _count(self, address: str, content: bytes | str) -> None:
        data = content if isinstance(content, bytes) else content.encode(errors="replace")
        self._size += len(data)
        if self._size > MAX_SPEC_BYTES:
            raise Unfit("is over the limit of 64 MB")
        self.digests[address] = (await trio.to_thread.run_sync(hashlib.sha256, data)).hexdigest()


class _Folder:
    """Where a spec on this machine is, once links have been followed."""

    def __init__(self, spec: Path, services: Services, parts: set[Path]) -> None:
        self._spec, self._home, self._parts = spec, services.home, parts
        specs = {it.spec for it in services.config.entries if isinstance(it, OpenApi)}
        self._private = set(services.config.files) - specs

    async def read_spec(self) -> tuple[str, bytes]:
        def read() -> tuple[str, bytes]:
            self._spec, self._home = _real(self._spec), _real(self._home)
            self._private = set(map(_real, self._private))
            return self._spec.as_uri(), _read_file(self._spec)

        try:
            return await trio.to_thread.run_sync(read, abandon_on_cancel=True)
        except OSError as error:
            raise Unreachable(f"cannot be read: {explain(error)}", _PATIENCE_SECONDS) from None

    async def read_part(self, url: str) -> bytes | str:
        address = urlsplit(url)
        path = Path(os.fsdecode(unquote_to_bytes(address.path)))
        if address.scheme != "file" or address.netloc or "\0" in str(path):
            return "is outside the spec's folder"
        if why := await trio.to_thread.run_sync(self._why_barred, path, abandon_on_cancel=True):
            return why
        self._parts.add(path)
        try:
            return await trio.to_thread.run_sync(_read_file, path, abandon_on_cancel=True)
        except OSError as error:
            return f"cannot be read: {explain(error)}"

    def _why_barred(self, path: Path) -> str | None:
        path, folder = _real(path), self._spec.parent
        if not path.is_relative_to(folder):
            return "is outside the spec's folder"
        is_hidden = any(step.startswith(".") for step in path.relative_to(folder).parts)
        is_odd = os.path.exists(path) and not os.path.isfile(path)
        if is_hidden or is_odd or path.suffix.lower() not in _SUFFIXES:
            return "is hidden, or is not a .json, .yaml or .yml file"
        is_in_home = self._home.is_relative_to(folder) and path.is_relative_to(self._home)
        if is_in_home or path in self._private:
            return "is among the gateway's own files; give the spec a folder to itself"
        return None


class _Origin:
    """Where a spec on the web is. It gets the entry's credentials only if the API is there too."""

    def __init__(self, entry: OpenApi, client: HttpClient) -> None:
        self._entry, self._client, self._url = entry, client, httpx2.URL(str(entry.spec))

    async def read_spec(self) -> tuple[str, bytes]:
        response, body = await self._get(self._url, "")
        if not response.is_success:
            target = response.headers.get("location")
            advice = f". If it is at {target}, give that address" if target else ""
            why = f"cannot be fetched: HTTP {response.status_code}{advice}"
            raise Unreachable(why, _PATIENCE_SECONDS)
        return str(response.url.copy_with(userinfo=b"", query=None, fragment=None)), body

    async def read_part(self, url: str) -> bytes | str:
        try:
            address = httpx2.URL(url)
        except (httpx2.InvalidURL, ValueError):
            return "is not an address"
        if origin_of(address) != origin_of(self._url):
            return "is outside the spec's origin"
        address = address.copy_with(userinfo=self._url.userinfo)
        response, body = await self._get(address, f"has a part, {address.path}, that ")
        return body if response.is_success else f"cannot be fetched: HTTP {response.status_code}"

    async def _get(self, url: httpx2.URL, which: str) -> tuple[httpx2.Response, bytes]:
        """Fetch a file. An outage fails the whole spec, or its tools would be missing for good."""
        api, base_url = self._entry.api, self._entry.base_url
        is_own = origin_of(httpx2.URL(base_url or self._url)) == origin_of(self._url)
        general = [it for name, it in api.auth.items() if not name and not it.lacks_a_place]
        request = build_request(
            Operation(method="GET", template=str(url).replace("{", "%7B")),
            {},
            headers=common_headers(api.headers) if is_own else {},
            credentials=general if is_own else (),
        )
        try:
            response, body = await self._client.fetch(request, MAX_SPEC_BYTES)
        except NETWORK_ERRORS as error:
            raise Unreachable(f"{which}cannot be read: {explain(error)}") from None
        if is_server_failure(status := response.status_code) or status in (408, 429):
            raise Unreachable(f"{which}cannot be fetched: HTTP {status}")
        return response, body


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Unlike `resolve`, it never raises over a loop of links.


def _read_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_SPEC_BYTES + 1)
