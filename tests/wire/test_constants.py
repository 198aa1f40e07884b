"""The wire layer repeats the SDK's constants, so that it need not import the SDK."""

import typing

import mcp_types
import mcp_types.methods
import mcp_types.version
import pytest
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY

from hermes_actors._protocol import eras, jsonrpc

# The SDK has no name for this code, which the modern era retired.
CODES = [
    name
    for name, value in vars(jsonrpc).items()
    if isinstance(value, int) and name != "RESOURCE_NOT_FOUND"
]


@pytest.mark.parametrize("name", CODES)
def test_error_codes(name):
    assert getattr(jsonrpc, name) == getattr(mcp_types, name)


def test_versions_and_log_levels():
    assert eras.LEGACY_VERSIONS == mcp_types.version.HANDSHAKE_PROTOCOL_VERSIONS
    assert (eras.MODERN_VERSION,) == mcp_types.version.MODERN_PROTOCOL_VERSIONS
    assert typing.get_args(mcp_types.LoggingLevel) == eras.LOG_LEVELS


def test_meta_keys():
    assert eras.VERSION_KEY == mcp_types.PROTOCOL_VERSION_META_KEY
    assert eras.CAPABILITIES_KEY == mcp_types.CLIENT_CAPABILITIES_META_KEY
    assert eras.CLIENT_INFO_KEY == mcp_types.CLIENT_INFO_META_KEY
    assert eras.LOG_LEVEL_KEY == mcp_types.LOG_LEVEL_META_KEY
    assert eras.SERVER_INFO_KEY == mcp_types.SERVER_INFO_META_KEY
    assert eras.SUBSCRIPTION_KEY == SUBSCRIPTION_ID_META_KEY


def test_cacheable_methods():
    methods = {method for method, _version in mcp_types.methods.CLIENT_REQUESTS}
    cacheable = {method for method in methods if "ttlMs" in eras.modern_result(method, {})}
    assert cacheable == mcp_types.methods.CACHEABLE_METHODS
