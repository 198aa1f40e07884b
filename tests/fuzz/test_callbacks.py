"""What a person pastes at the end of a login."""

from urllib.parse import parse_qsl, urlencode

import pytest
import trio.testing
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._sources.oauth.login import LoginRequest
from tests.fuzz.mutating import ODD_TEXTS, examples, typos

pytestmark = pytest.mark.slow

STATE = "Zm9v-YmFy_0"
START = "http://127.0.0.1:8000/callback?"
LOGIN_PAGE = f"https://issuer.invalid/authorize?response_type=code&state={STATE}"
COPIES = [
    *("{}", " {}\r\n", "<{}>", '"{}"', "'{}'", "`{}`", "{}#", "{}#_=_", "Here: {} Thanks"),
    *("\ufeff{}", "\x1b[200~{}\x1b[201~", "\u201c{}\u201d", "({})", "[link]({})", "It is {}."),
    f"{LOGIN_PAGE} led to {{}}",
]


def submitted(pasted):
    """The fields that the login goes on with, or `None` if it asks again."""
    return trio.run(_submitted, pasted)


async def _submitted(pasted):
    request = LoginRequest("one", LOGIN_PAGE, STATE, needs_issuer=False)
    try:
        request.submit(pasted)
    except ValueError as error:
        refusal = str(error)
    else:
        await request._answered.wait()
        return dict(parse_qsl(request._query))
    assert refusal.startswith("That ")
    await trio.testing.wait_all_tasks_blocked()
    assert not request._answered.is_set()
    return None


@examples(150)
@given(
    st.text(min_size=1, max_size=8),
    st.permutations(["code", "state", "iss"]),
    st.sampled_from([START, "?", ""]),
    st.sampled_from(["&", "&amp;", "\\&"]),
    st.sampled_from(COPIES),
)
def test_the_code_survives_any_way_of_copying(code, order, start, ampersand, copy):
    fields = {"code": f"{code}0", "state": STATE, "iss": "https://issuer.invalid"}
    query = urlencode({key: fields[key] for key in order}).replace("&", ampersand)
    assert submitted(copy.format(start + query)) == fields


@examples(150)
@given(typos(st.just(f"{START}code=abc&state={STATE}"), [*ODD_TEXTS, *"&=?#+;", "state=", "%ff"]))
def test_only_an_answer_to_this_login_ends_it(pasted):
    if (fields := submitted(pasted)) is not None:
        assert fields["state"] == STATE
        assert fields["code"]
