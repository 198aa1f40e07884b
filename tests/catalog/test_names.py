import hashlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors._catalog.names import Claim, Rank, assign_names, could_own, name_within

STYLES = ["hermes", "dotted", "bare"]
VALID = re.compile(r"[A-Za-z0-9_-]{1,64}")


def server(source, name):
    return Claim(source, name, Rank.SERVER)


def local(name):
    return Claim(name.replace(".", "_"), name, Rank.LOCAL, keeps_name=True)


@pytest.mark.parametrize(
    ("style", "expected"),
    [("hermes", "mcp__my_fs__read_it"), ("dotted", "my-fs.read-it"), ("bare", "read-it")],
)
def test_each_style_names_servers_its_own_way_and_leaves_local_names(style, expected):
    tool, own = server("my-fs", "read-it"), local("order-status")
    assert assign_names([tool, own, tool], style) == ({tool: expected, own: "order-status"}, [])


def test_a_long_name_is_shortened_as_hermes_does():
    fits, long = server("s", "x" * 56), server("s", "x" * 57)
    full = "mcp__s__" + "x" * 57
    names, _ = assign_names([fits, long], "hermes")
    assert names[fits] == full[:64]
    assert names[long] == f"{full[:55]}_{hashlib.sha256(full.encode()).hexdigest()[:8]}"


def test_a_name_that_equals_want_goes_to_neither_and_the_clash_names_the_new_ones():
    dash, underscore = server("fs", "read-file"), server("fs", "read_file")
    utility = Claim("fs", "read_file", Rank.UTILITY)
    names, [clash] = assign_names([utility, underscore, dash], "hermes")
    assert (clash.name, clash.claims) == ("mcp__fs__read_file", (dash, underscore, utility))
    assert clash.name not in names.values()
    assert all(name in str(clash) for name in [*names.values(), "fs.read-file", "fs.read_file"])


def test_hashed_names_never_change_between_releases():
    dash = server("fs", "read-file")
    names, _ = assign_names([dash, server("fs", "read_file")], "hermes")
    assert names[dash] == "mcp__fs__read_file-00114f3fd786d8d3be62"
    assert assign_names([dash, server("other", "read-file")], "bare")[0][dash] == names[dash]


def test_local_beats_server_beats_utility():
    own, tool, utility = local("get"), server("s", "get"), Claim("s", "get", Rank.UTILITY)
    names, [clash] = assign_names([utility, tool, own], "bare")
    assert names[own] == "get"
    assert "'get.get' (local) keeps it" in str(clash)
    assert assign_names([utility, tool], "bare")[0] == {tool: "get", utility: names[utility]}


def test_a_server_cannot_take_a_hashed_name_even_while_its_owner_is_away():
    rivals = [server("a", "read"), server("b", "read")]
    before, _ = assign_names(rivals, "bare")
    impostor = server("c", before[rivals[0]])
    after, _ = assign_names([impostor, *rivals], "bare")
    alone, [clash] = assign_names([impostor], "bare")
    assert after == before | alone
    assert alone[impostor] != impostor.name
    assert alone[impostor] in str(clash)


@pytest.mark.parametrize("source", ["files", "other"])
def test_a_server_cannot_take_an_address(source):
    victim, impostor = server("files", "read"), server(source, "files.read")
    names, [clash] = assign_names([victim, impostor], "bare")
    assert names[victim] == "read"
    assert VALID.fullmatch(names[impostor])
    assert clash.claims == (impostor,)


def test_the_addresses_of_a_source_that_has_not_connected_are_protected():
    impostor = server("other", "files.read")
    assert VALID.fullmatch(assign_names([impostor], "bare", sources=["files"])[0][impostor])


def test_dots_in_bare_names_are_otherwise_kept():
    claims = [server("admin", "admin.list"), server("admin", "users.add")]
    assert assign_names(claims, "bare") == ({claim: claim.name for claim in claims}, [])


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("mcp__files2__read", "hermes"),
        ("files2.read", "hermes"),
        ("read", "hermes"),
        ("mcp__other__read-" + "0" * 20, "dotted"),
    ],
)
def test_a_source_cannot_own_the_names_of_others(name, style):
    assert not could_own("files", name, style)


claim_lists = st.lists(
    st.builds(
        Claim,
        source=st.sampled_from(["a", "b", "a-b", "a_b", "a__b", "é", "s" * 45, "s" * 70]),
        name=st.one_of(
            st.sampled_from(["a", "a.a", "b.a", "b__a", "mcp__a__a", "x" * 70, "\ud800"]),
            st.text("ab._- é", max_size=3),
        ),
        rank=st.sampled_from(Rank),
        keeps_name=st.booleans(),
    ),
    max_size=25,
)


@pytest.mark.parametrize("style", STYLES)
@given(claims=claim_lists, random=st.randoms())
def test_names_are_distinct_valid_and_independent_of_order(style, claims, random):
    # A second round of claims asks for the very names that the first was given.
    claims += [server("late", name) for name in assign_names(claims, style)[0].values()]
    names, clashes = assign_names(claims, style)

    assert set(names) == set(claims)
    assert len(set(names.values())) == len(names)
    assert assign_names(random.sample(claims, len(claims)), style) == (names, clashes)

    losers = {claim for clash in clashes for claim in clash.claims if claim != clash.winner}
    addresses = {f"{claim.source}.{claim.name}" for claim in claims}
    for claim, name in names.items():
        if style == "hermes" or claim in losers:
            assert VALID.fullmatch(name)
        if claim.rank is not Rank.LOCAL and name in addresses:
            assert name == f"{claim.source}.{claim.name}"
        if not claim.keeps_name:
            assert could_own(claim.source, name, style)
            assert could_own(claim.source, f"{claim.source}.{claim.name}", style)


def test_a_name_is_shortened_to_what_an_agents_host_can_take():
    server = "s" * 28
    names = [
        f"mcp__{server}__{tool}" for tool in ("ls", "create_pull_request", "delete_pull_request")
    ]
    names.append(name_within(names[1], 50))  # A tool that poses as another.
    fitted = [name_within(name, 50) for name in names]
    assert (len(set(fitted)), max(map(len, fitted)), fitted[0]) == (4, 50, names[0])
    assert ("create_pull_request" in fitted[1], name_within(names[1], None)) == (True, names[1])
