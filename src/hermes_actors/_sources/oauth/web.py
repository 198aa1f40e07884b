"""The HTTP client on which the SDK makes its OAuth requests."""

import ssl
from typing import Any
from urllib.parse import parse_qsl

import httpx2

from ..._config.models import Server
from ..._http.client import media_type, origin_of, read_body
from ..._http.tls import client_context
from ..._version import __version__

_FORM_BYTES = 256 * 1024


def oauth_tls_context(server: Server) -> ssl.SSLContext:
    """Blocks. A server behind a private authority often has a public identity provider."""
    context = client_context(server.ssl_verify, server.client_cert)
    if not isinstance(server.ssl_verify, bool):
        context.load_default_certs()
    return context


class OAuthHttp(httpx2.AsyncClient):
    def __init__(self, server: Server, tls: ssl.SSLContext) -> None:
        assert server.url is not None
        assert server.oauth is not None
        agent = server.oauth.user_agent or f"hermes-actors/{__version__}"
        try:
            super().__init__(verify=tls, headers={"user-agent": agent})
        except (ImportError, ValueError, httpx2.InvalidURL) as error:
            raise OSError(f"the proxy variables cannot be used: {error}") from None
        self._origin = origin_of(httpx2.URL(server.url))
        self._own_headers = {
            name: value for name, value in server.headers.items() if name.lower() != "authorization"
        }

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if origin_of(request.url) == self._origin:  # A proxy in front of it may want them.
            for name, value in self._own_headers.items():
                request.headers.setdefault(name, value)
        response = await super().send(request, **options)
        if media_type(response) != "application/x-www-form-urlencoded":
            return response
        # Some token endpoints answer with a form, although JSON was asked for.
        try:
            text = (await read_body(response, _FORM_BYTES)).decode(errors="replace").strip()
        finally:
            await response.aclose()
        if text.startswith("{"):
            return httpx2.Response(response.status_code, text=text, request=request)
        return httpx2.Response(response.status_code, json=dict(parse_qsl(text)), request=request)
