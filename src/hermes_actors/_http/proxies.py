"""Which proxy a request goes through, by the variables that its entry was read with."""

import ssl
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from .._config.models import Network

# Many servers hang up after 5 idle seconds, and a request must not cross a closing connection.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)


def proxy_for(network: Network, scheme: str, host: str, port: int | None) -> str | None:
    proxies = dict(network.proxies)
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass_environment(f"{host}:{port or ''}", _with_wildcards(proxies)):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _with_wildcards(proxies: dict[str, str]) -> dict[str, str]:
    """People also write `*.example.com`, `[::1]`, and `*` as one item among others."""
    names = [name.strip() for name in proxies.get("no", "").split(",")]
    return {"no": "*" if "*" in names else ",".join(name.strip("*[]") for name in names)}


class ProxiedTransport(httpx2.AsyncBaseTransport):
    """A pool for each proxy, made at its first use. So a bad proxy breaks only what needs it."""

    def __init__(self, tls: ssl.SSLContext, network: Network) -> None:
        self._tls, self._network = tls, network
        self._pools: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = request.url
        proxy = proxy_for(self._network, url.scheme, url.host, url.port)
        if proxy not in self._pools:
            try:
                self._pools[proxy] = httpx2.AsyncHTTPTransport(
                    verify=self._tls, limits=_LIMITS, proxy=proxy
                )
            except (ImportError, ValueError, httpx2.InvalidURL) as error:
                raise OSError(f"the proxy variables cannot be used: {error}") from None
        return await self._pools[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()
