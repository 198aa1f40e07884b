import base64
import copy
import json
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_actors._observe.redaction import REDACTED, Redactor

# Credentials are put together here so that no secret scanner takes this file for a leak.
BODY = "a1B2c3D4e5" * 4
PEM_START, PEM_END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))
TOKENS = [
    *(prefix + BODY for prefix in ["sk-", "sk-proj-x_", "sk-ant-api03-", "sk_live_", "ghp_"]),
    *(prefix + BODY for prefix in ["gho_", "github_pat_11_", "glpat-", "xoxb-12-34-", "hf_"]),
    *(prefix + BODY for prefix in ["npm_", "AIza", "ya29.", "pypi-Ag"]),
    "AKIA" + "A1B2" * 4,
    f"eyJ{BODY}.eyJ{BODY}.{BODY}",
    f"{PEM_START}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\nAb==\n{PEM_END}",
    f"{PEM_START}\\n{BODY}\\n{PEM_END}",
    f"{PEM_START}\n{BODY}\n{BODY}",
]


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("around", ["{}", "İ got {}, sorry", '"line\\n{}"', "\x1b[31m{}\x1b[0m"])
def test_credentials_are_known_by_their_shape(token, around):
    assert Redactor().text(around.format(token)) == around.format(REDACTED)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("token=@&page=2", "abc"),
        ("İİ PGPASSWORD=@ psql", "p&ss;w,rd"),
        ("export OPENAI_KEY=@", "abc"),
        ("AWS_SECRET_ACCESS_KEY = @", "wJal/K7+bPx"),
        ("password: @", "hunter"),
        ("wrong password: @", "hunter"),
        ("  token: @", "abc"),
        ("bad token: @", "a1b2c3"),
        ("connect(password='@', port=1)", "two words"),
        ("connect(api_key=@)", "abc"),
        ("Server=db;Pwd=@;Port=1", "abc"),
        ("GET /maps?key=@&q=x", "abc"),
        ("key=@", "a1b2c3d4e5"),
        ("token=@ end", "x" * 5000),
        ('{"access_token": "@", "expires_in": 5}', 'a \\" b'),
        ('{"clientSecret":"@"}', "abc"),
        ('{"password":@,"user":"me"}', "1234"),
        ("api_keys = [@]", '"a", "b"'),
        ('"{\\"refresh_token\\": \\"@\\"}"', "abc"),
        ("{'X-API-Key': '@'}", "abc"),
        ("server --api-key @ --port 1", "a1b2c3"),
        ("Authorization: Bearer @", "word"),
        ("sent authorization: basic @", "word"),
        ("Authorization: @\nHost: x", 'Digest username="me", response="abc"'),
        ("Cookie: @\nHost: x", "a=1; session=abc"),
        ("sent Bearer @.", "abc.def-123"),
        ("sent Basic @ twice", base64.b64encode(b"me:pass").decode()),
    ],
)
def test_a_value_is_hidden_and_its_name_is_kept(template, secret):
    hidden = template.replace("@", REDACTED)
    assert Redactor().text(template.replace("@", secret)) == hidden
    assert Redactor().text(hidden) == hidden


@pytest.mark.parametrize("user", ["me:", ":", "me@example.com:"])
@pytest.mark.parametrize("password", ["pass", "1234", "p@ss#1", "a/b+c"])
def test_passwords_in_urls_are_hidden(user, password):
    url = "postgres://" + user + "{}@db.example.com:5432/a@b"
    assert Redactor().text(url.format(password)) == url.format(REDACTED)


@pytest.mark.parametrize(
    "text",
    [
        "task-runner disk-usage-report-2024-01-01 sk-learn highs_and_lows task_test_abcdefghijk",
        "monkey=3 max_tokens=100 author=me keyword: x bypass=1 sort_key=name",
        "the bearer of bad news; Bearer token missing; a Bearer token.",
        'WWW-Authenticate: Bearer resource_metadata="https://example.com/meta"',
        "Basic usage, basic authentication",
        "Unexpected token: }",
        "Unexpected token: '<'",
        "Invalid token: expired",
        "KeyError: key",
        "KeyError: 'token'",
        "sorted(items, key=len) if token == other else token::Kind",
        "auth: oauth, PWD=/home/me",
        '{"key": "colour", "nextPageToken": "abc123", "token": null, "password": ""}',
        "token: ${GITHUB_TOKEN}",
        "use the --token option",
        "Password:\nnext line",
        "http://localhost:8080/@me http://[::1]:80/a@b http://h:80?to=a@b ssh://git@example.com",
        "-----BEGIN PUBLIC KEY-----\nabc\n-----END PUBLIC KEY-----",
    ],
)
def test_ordinary_text_stays_intact(text):
    assert Redactor().text(text) == text


@pytest.mark.parametrize(
    "spell",
    [
        str,
        quote,
        quote_plus,
        lambda secret: quote(secret, safe="").lower(),
        lambda secret: json.dumps(secret)[1:-1],
        lambda secret: json.dumps(secret, ensure_ascii=False)[1:-1].replace("/", "\\/"),
    ],
)
def test_known_secrets_are_hidden_however_they_are_quoted(spell):
    secret = 'op/en "sésame"+\\'
    assert Redactor([secret]).text(f"<{spell(secret)}>") == f"<{REDACTED}>"


def test_overlapping_secrets_leave_nothing_behind():
    redactor = Redactor(["abcdefgh"])
    redactor.add(["abcdefgh-longer", "longer-still"])
    assert redactor.text("abcdefgh-longer-still abcdefgh") == f"{REDACTED} {REDACTED}"


def test_the_parts_of_a_secret_are_hidden_by_themselves():
    redactor = Redactor(["{\r\n  first-line\r\n  second-line\r\n}", "Bearer opensesame"])
    assert redactor.text("{ second-line opensesame }") == f"{{ {REDACTED} {REDACTED} }}"


def test_short_secrets_do_not_mangle_words():
    redactor = Redactor(["", " ", "1", "on", "test", "\ud800 half"])
    assert redactor.text("1 test on the latest tests") == f"1 {REDACTED} on the latest tests"


@pytest.mark.parametrize(
    "key",
    ["password", "apiKey", "X-API-Key", "accessToken", "Authorization", "DB_PASS", "credentials"],
)
def test_whole_values_under_credential_keys_are_hidden(key):
    assert Redactor().json([{key: {"any": [1]}}]) == [{key: REDACTED}]


def test_other_data_is_copied_unchanged():
    keys = ["max_tokens", "key", "keyword", "author", "session_key", "progressToken", "token_type"]
    data = {key: [1, 2.5, None, True, "text", {}] for key in keys}
    redacted = Redactor().json(data)
    assert redacted == data
    assert redacted["key"] is not data["key"]


def test_strings_keys_and_command_lines_in_data_are_redacted():
    data = {"args": ["--token", "abc", "say opensesame"], "opensesame": 1, "open-sesame": 2}
    before = copy.deepcopy(data)
    assert Redactor(["opensesame", "open-sesame"]).json(data) == {
        "args": ["--token", REDACTED, f"say {REDACTED}"],
        REDACTED: 1,
        f"{REDACTED} 2": 2,
    }
    assert data == before


def test_data_of_any_depth_is_redacted():
    data = "token=abc"
    for _ in range(5000):
        data = [data]
    redacted = Redactor().json(data)
    for _ in range(5000):
        [redacted] = redacted
    assert redacted == f"token={REDACTED}"


PIECES = [
    *["key=", "token=", "token: ", "a token: ", "Cookie: ", "--token ", "Bearer ", "Basic "],
    *["sk-", "eyJ", "ghp_", "://", "://a:", PEM_START, '"', "'", "\\", "[", ")", " ", "\n"],
    *["a", "1", "-", ".", "&", ":", "İ", "\ud800"],
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES)).map("".join), st.sampled_from(PIECES))
def test_a_known_secret_is_hidden_in_any_company(before, after):
    assert "sesame" not in Redactor(["open-sesame"]).text(f"{before}open-sesame{after}")


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_hostile_text_hides_no_credential_after_it(piece):
    for lead in ["", "Bearer ", "://a:", f"token='{PEM_START}"]:
        text = lead + piece * 1000 + "!\n\ntoken=abc"
        assert Redactor().text(text).endswith(f"token={REDACTED}")
