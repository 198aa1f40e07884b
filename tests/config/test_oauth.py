import pytest

from hermes_actors import load_config


def load(**keys):
    return load_config({"mcp_servers": {"notes": {"url": "https://example.com/mcp", **keys}}})


def test_hermes_keys():
    keys = {"client_id": "id", "client_secret": "hunter2hunter2", "scope": "a  b", "flow": "device"}
    config = load(auth=" OAuth ", oauth=keys | {"redirect_port": "8123", "user_agent": None})
    oauth = config.servers[0].oauth
    assert (oauth.scope, oauth.redirect_port, oauth.flow) == (("a", "b"), 8123, "browser")
    assert "hunter2hunter2" in config.secrets
    assert "hunter2" not in repr(config)
    assert "no device login" in config.warnings[0]


def test_other_hosts_turn_it_on_by_the_table_alone():
    config = load(oauth={"clientId": "id", "callbackPort": 9}, scopes=["a"])
    oauth = config.servers[0].oauth
    assert (oauth.client_id, oauth.redirect_port, oauth.scope) == ("id", 9, ("a",))
    assert load(auth="none", oauth={"clientId": "id"}).servers[0].oauth is None
    assert load(oauth=False).servers[0].oauth is None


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
    ],
)
def test_mistakes_refuse_the_entry(keys, why):
    assert why in load(auth="oauth", **keys).refused["notes"]
