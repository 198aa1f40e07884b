"""The keys of a server that we reach by URL. Nothing here connects."""

import pytest

from hermes_actors._config.models import ClientCertificate

URL = "url: https://example.com/mcp"


@pytest.mark.parametrize(
    ("lines", "transport"),
    [
        (URL, None),
        (f"{URL}\ntype: http", "http"),
        (f"{URL}\ntype: streamable-http", "http"),
        (f"{URL}\ntransport: Streamable_HTTP", "http"),
        (f"{URL}\ntransport: SSE", "sse"),
        (f"{URL}\ncommand: x", None),
        ("httpUrl: HTTPS://example.com/mcp", None),
        ("url: wss://example.com/mcp", "websocket"),
    ],
)
def test_transports(loader, lines, transport):
    server = loader.server(lines)
    assert (server.transport, server.command) == (transport, None)
    assert server.url == f"{'wss' if transport == 'websocket' else 'https'}://example.com/mcp"


@pytest.mark.parametrize(
    ("lines", "headers"),
    [
        ("headers: {X-N: 1.10, X-None: null}", {"X-N": "1.10"}),
        ("headers: ['A: b=c', 'D=e:f']", {"A": "b=c", "D": "e:f"}),
        ("headers: {Authorization: Bearer\xa0abc}", {"Authorization": "Bearer abc"}),
        ("bearer_token: abc", {"Authorization": "Bearer abc"}),
        ("env_http_headers: {A: TOKEN, B: UNSET}", {"A": "tok3n-Value99"}),
        ("identity_header: {name: Who, value_from: profile}", {"Who": "default"}),
        ("identity_header: {name: Who, value: me}\nheaders: {who: you}", {"who": "you"}),
    ],
)
def test_headers(loader, lines, headers):
    assert loader.server(f"{URL}\n{lines}").headers == headers


def test_tls_files(loader):
    cert, key = loader.write("home/c.pem", ""), loader.write("k.pem", "")
    for lines, expected in [
        ("client_cert: ~/c.pem", {}),
        ("client_cert: ~/c.pem\nclient_key: k.pem", {"key": key}),
        ("client_cert: [~/c.pem, k.pem, 0123]", {"key": key, "passphrase": "0123"}),
    ]:
        server = loader.server(f"{URL}\n{lines}")
        assert server.client_cert == ClientCertificate(cert=cert, **expected)
    assert loader.server(f"{URL}\nssl_verify: ~/c.pem").ssl_verify == cert
    assert loader.server(f"{URL}\nssl_verify: 'No'").ssl_verify is False
    assert loader.server(URL).ssl_verify is True


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("url: example.com/mcp", "url: is not a valid URL; it must start with http://"),
        ("url: http://example.com:port/", "url: is not a valid URL; check its host and port"),
        ("url: http://example.com/a b", "url: holds a space"),
        (f"{URL}\ntransport: websocket", "transport: does not fit the URL"),
        (f"{URL}\ntransport: stdio", "transport: this transport needs a `command`"),
        (f'{URL}\nheaders: {{A: "b\\r\\nC: d"}}', "headers.A: holds a line break"),
        (f"{URL}\nheaders: {{A: b, a: c}}", "headers.a: duplicate header"),
        (f"{URL}\nheaders: {{A b: c}}", "is not a header's name"),
        (f"{URL}\nssl_verify: missing.pem", "ssl_verify: names no file"),
        (f"{URL}\nclient_key: k.pem", "client_key - goes with a `client_cert`"),
    ],
)
def test_mistakes(loader, lines, message):
    assert message in loader.refusal(lines)
