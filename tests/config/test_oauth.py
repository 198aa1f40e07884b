import pytest

from hermes_actors import load_config


def load(**keys):
    return load_config({"mcp_servers": {"notes": {"url": "https://example.com/mcp", **keys}}})


def test_hermes_keys():
    keys = {"client_id": "id", "client_secret": "hunter2hunter2", "scope": "a  b", "flow": "device"}
    config = load(auth=" OAuth ", oauth=keys | {"redirect_port": "8123", "user_agent": None})
    oauth = config.servers[0].oauth
    assert (oauth.scope, oauth.redirect_port, oauth.flow) == (("a", "b"), 8123, "device")
    assert "hunter2hunter2" in config.secrets
    assert "hunter2" not in repr(config)
    assert not config.warnings


def test_other_hosts_turn_it_on_by_the_table_alone():
    config = load(oauth={"clientId": "id", "callbackPort": 9}, scopes=["a"])
    oauth = config.servers[0].oauth
    assert (oauth.client_id, oauth.redirect_port, oauth.scope) == ("id", 9, ("a",))
    assert load(auth="none", oauth={"clientId": "id"}).servers[0].oauth is None
    assert load(oauth=False).servers[0].oauth is None


def test_claude_codes_callback_port_means_localhost():
    def host(**keys):
        return load(oauth=keys).servers[0].oauth.redirect_host

    assert host(callbackPort=9) == "localhost"
    assert host(callbackPort=9, redirectHost="127.0.0.1") == "127.0.0.1"
    assert host(redirect_port=9) is None


@pytest.mark.parametrize("keys", [{}, {"url": "http://[::1]:1/"}, {"headers": {"X-Team": "a"}}])
def test_a_bare_url_has_oauth_on_demand(keys):
    assert load(**keys).servers[0].oauth.is_on_demand
    assert not load(auth="oauth", **keys).servers[0].oauth.is_on_demand


@pytest.mark.parametrize(
    "keys",
    [
        {"headers": {"AUTHORIZATION": "Bearer abc"}},
        {"bearer_token": "abc"},
        {"url": "https://ada:secret@example.com/mcp"},
        {"url": "http://example.com/mcp"},
        {"url": "wss://example.com/mcp"},
        {"auth": "none"},
        {"auth": "header"},
        {"auth": False},
        {"oauth": {"enabled": False}},
    ],
)
def test_not_where_it_is_turned_off_or_unsafe(keys):
    assert load(**keys).servers[0].oauth is None


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"url": "http://notes.example.com/mcp"}, "allow_insecure_http"),
        ({"url": "wss://notes.example.com/mcp"}, "for a WebSocket"),
        ({"oauth": {"flow": "client_credentials"}}, "needs a `client_id` and a `client_secret`"),
        ({"oauth": {"client_secret": "s"}}, "needs a `client_id`"),
        ({"oauth": {"redirect_port": 70000}}, "at most 65535"),
        ({"oauth": {"redirect_host": "http://localhost"}}, "a host alone"),
        ({"oauth": {"redirect_host": "locahost"}}, "redirect_host: is neither"),
        ({"oauth": {"redirect_uri": "callback"}}, "not a valid URL"),
        ({"oauth": {"authorization_params": {"state": "x"}}}, "set by the login itself"),
        ({"oauth": {"authorization_params": {"scope": "x"}}}, "use `oauth.scope`"),
        ({"oauth": {"authorization_params": {"a": ["x"]}}}, "a single value"),
        ({"oauth": {"authorization_params": "prompt"}}, "a mapping"),
    ],
)
def test_mistakes_refuse_the_entry(keys, why):
    assert why in load(auth="oauth", **keys).refused["notes"]
