"""Whom we trust, and who we say we are."""

import ssl
from pathlib import Path

import httpx2

from .._config.models import ClientCertificate


def client_context(verify: bool | Path, certificate: ClientCertificate | None) -> ssl.SSLContext:
    """Reads files and takes tens of milliseconds, so run it in a thread. Raises `OSError`."""
    try:
        if isinstance(verify, bool):
            context = httpx2.create_ssl_context(verify)
        elif verify.is_dir():
            context = ssl.create_default_context(capath=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise OSError(f"the CA bundle (`ssl_verify`) cannot be read: {error}") from None
    if certificate is not None:
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate.cert, certificate.key, certificate.passphrase or "")
        except OSError as error:
            raise OSError(
                f"`client_cert` cannot be loaded; check its key and passphrase: {error}"
            ) from None
    return context
