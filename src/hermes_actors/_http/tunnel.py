"""A byte stream to a host, through whichever proxy the environment names for it."""

import base64
import ssl
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import trio

_MAX_REPLY_BYTES = 65536


async def open_stream(url: SplitResult, tls: ssl.SSLContext | None) -> trio.abc.Stream:
    host, port = url.hostname or "", url.port or (443 if tls else 80)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy = _proxy_for(authority, "https" if tls else "http")
    stream = await _tunnel(proxy, authority) if proxy else await trio.open_tcp_stream(host, port)
    if tls is None:
        return stream
    return trio.SSLStream(stream, tls, server_hostname=host, https_compatible=True)


def basic_credentials(url: SplitResult) -> str:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def _proxy_for(authority: str, scheme: str) -> SplitResult | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


async def _tunnel(proxy: SplitResult, authority: str) -> trio.abc.Stream:
    stream: trio.abc.Stream
    if proxy.scheme == "http":
        stream = await trio.open_tcp_stream(proxy.hostname or "", proxy.port or 80)
    elif proxy.scheme == "https":
        stream = await trio.open_ssl_over_tcp_stream(proxy.hostname or "", proxy.port or 443)
    else:
        raise OSError(f"a WebSocket cannot go through a {proxy.scheme} proxy")
    login = f"Proxy-Authorization: {basic_credentials(proxy)}\r\n" if proxy.username else ""
    try:
        request = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n"
        await stream.send_all(request.encode())
        reply = b""
        while b"\r\n\r\n" not in reply and len(reply) < _MAX_REPLY_BYTES:
            if not (chunk := await stream.receive_some()):
                break
            reply += chunk
        status = reply.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
        if not status.startswith("2"):
            raise OSError(f"the proxy refused ({status[:100] or 'it hung up'})")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream
