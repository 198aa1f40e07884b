"""A JWT is taken or refused, whatever is in it and whatever keys its issuer has published."""

import json
import math
import time
from contextlib import suppress

import jwt
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from jwt.utils import base64url_encode

from hermes_actors._config.models import Auth
from hermes_actors._fronts.web import issuer, sign_in
from tests.fuzz.mutating import examples, mutations, typos
from tests.teams.people import AUDIENCE, key_named

pytestmark = pytest.mark.slow

AUTH = Auth(issuer="https://issuer.invalid", audience=AUDIENCE, groups_claim="realm.roles")
SIGNER, KEY = jwt.get_algorithm_by_name("ES256"), key_named("ec")
PUBLISHED = {"keys": [SIGNER.to_jwk(KEY.public_key(), True) | {"kid": "ec", "use": "sig"}]}
CLAIMS = {"iss": AUTH.issuer, "aud": AUDIENCE, "sub": "ada", "iat": 1, "exp": 2**40, "nbf": 1}
PARTS = {
    "header": {"alg": "ES256", "kid": "ec", "typ": "JWT"},
    "claims": CLAIMS | {"email": "ada@example.com", "realm": {"roles": ["eng"]}},
}
KEYS = ["crit", "b64", "cnf", "jti", "email_verified", "alg", "d", "k", "n", "e"]
VALUES = [10**400, -(10**400), math.inf, math.nan, "none", "HS256", "RS256", "RSA", "oct", "OKP"]


def issuer_with(published):
    async def request(auth, method, url):
        return published if url.endswith("/keys") else metadata

    metadata = {"issuer": AUTH.issuer, "jwks_uri": f"{AUTH.issuer}/keys"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(issuer, "_request", request)
        return trio.run(issuer.Issuer.read, AUTH)


def signed(parts):
    body = b".".join(base64url_encode(json.dumps(parts.get(it)).encode()) for it in PARTS)
    return (body + b"." + base64url_encode(SIGNER.sign(body, KEY))).decode()


SOUND, TOKEN = issuer_with(PUBLISHED), signed(PARTS)


def test_the_unchanged_token_is_taken():
    assert SOUND.verify(TOKEN) == PARTS["claims"]


def test_a_time_that_no_float_holds_is_refused():
    with pytest.raises(sign_in.InvalidToken, match="not a well-formed JWT"):
        SOUND.verify(signed(PARTS | {"claims": CLAIMS | {"exp": 10**400}}))


@examples(200)
@given(mutations([PARTS], keys=KEYS, values=VALUES, most=2))
def test_a_token_that_the_issuer_has_signed(parts):
    with suppress(sign_in.InvalidToken):
        claims = SOUND.verify(signed(parts))
        assert float(claims["iat"]) < time.time() < float(claims["exp"])
        assert AUDIENCE in claims["aud"]
        assert sign_in._name_in(claims, AUTH).isprintable()
        assert all(isinstance(it, str) for it in sign_in._groups_in(claims, AUTH))


@examples(100)
@given(typos(st.just(TOKEN), [*".=-_ A\n\0é\udcff"]))
def test_a_damaged_token_has_its_own_claims_or_none(token):
    with suppress(sign_in.InvalidToken):
        assert SOUND.verify(token) == PARTS["claims"]


@examples(100)
@given(mutations([PUBLISHED], keys=KEYS, values=VALUES, most=2))
def test_damaged_keys(published):
    with suppress(sign_in.InvalidToken):
        assert issuer_with(published).verify(TOKEN) == PARTS["claims"]
