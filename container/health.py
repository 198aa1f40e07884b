"""Exits with 0 if the gateway on the given port of this container answers 200 at /healthz."""

import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

TIMEOUT_SECONDS = 4


def status_of(connection: HTTPConnection) -> int:
    connection.request("GET", "/healthz")
    return connection.getresponse().status


def ask(port: int) -> int:
    try:
        return status_of(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS))
    except (ConnectionResetError, HTTPException):  # A gateway with `tls` hangs up on plain HTTP.
        # The certificate is not checked, since it names the public host and nothing secret is sent.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        return status_of(HTTPSConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS, context=tls))


if __name__ == "__main__":
    try:
        status = ask(int(sys.argv[1]))
    except (OSError, HTTPException) as error:
        sys.exit(f"The gateway does not answer: {error}")
    if status != 200:
        sys.exit(f"/healthz answered {status}.")
