"""Strategies that damage real documents a little, so that most of each is still understood."""

import copy
import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

# FUZZ_FACTOR=100 tries a hundred times as many examples, and new ones at each run.
_FACTOR = int(os.environ.get("FUZZ_FACTOR", "1"))

ODD_TEXTS = [
    *("", " ", "a", "a b", "a,b", "*", "[", "]", "{", "}", "{a}", "..", "/", "~", "~x", "-", "%"),
    *("\\", '"', "'", "\n", "a\nb", "\0", "\x1b[2J", "\ud800", "\udcff", "é", "²", "٣", "\u2028"),
    *("1", "-1", "1e400", "nan", "true", "null", "x" * 300, "9" * 5000),
]
ODD_VALUES = [
    *(None, True, False, 0, 1, -1, 1.5, 2**63, 10**30, 1e300, 1e-300),
    *([], {}, [None], [[]], [{}], [1], ["a"], {"a": None}, {"a": {}}, {"a": []}, {"": ""}),
    *ODD_TEXTS,
]


def examples(count):
    return settings(max_examples=count * _FACTOR, suppress_health_check=list(HealthCheck))


def places(document):
    """Each list or dict in it, with each of its keys."""
    if isinstance(document, dict | list):
        for key in list(document) if isinstance(document, dict) else range(len(document)):
            yield document, key
            yield from places(document[key])


def mutations(originals, *, keys=(), values=(), most=4):
    """`keys` and `values` are those that mean something to the reader."""
    parts = [(key, parent[key]) for each in originals for parent, key in places(each)]
    own_keys = sorted({*keys, *(key for key, _ in parts if isinstance(key, str))})
    any_key = st.sampled_from([*own_keys, *own_keys, *ODD_TEXTS])
    pools = [ODD_VALUES, ODD_VALUES, values or ODD_VALUES, [part for _, part in parts]]
    any_value = st.one_of([st.sampled_from(pool) for pool in pools]).map(copy.deepcopy)
    kinds = st.sampled_from(["replace", "replace", "add", "add", "rename", "remove", "wrap"])

    @st.composite
    def mutated(draw):
        document = copy.deepcopy(originals[draw(st.integers(0, len(originals) - 1))])
        chance = draw(st.randoms(use_true_random=True))  # Hypothesis would favour the first places.
        for kind in draw(st.lists(kinds, min_size=1, max_size=most)):
            parent, key = chance.choice(list(places(document)) or [({"": ""}, "")])
            if kind == "remove":
                del parent[key]
            elif kind == "wrap":
                parent[key] = chance.choice([[parent[key]], {draw(any_key): parent[key]}])
            elif kind == "replace" or isinstance(parent, list):
                parent[key] = draw(any_value)
            else:
                parent[draw(any_key)] = draw(any_value) if kind == "add" else parent.pop(key)
        return document

    return mutated()


@st.composite
def typos(draw, texts, pieces):
    """One of the texts, with parts cut out, repeated, or replaced by some of the pieces."""
    text, chance = draw(texts), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        start = chance.randint(0, len(text))
        end = start + chance.choice([0, 0, 1, 3, 20])
        middle = chance.choice([text[:0], text[start:end] * 2, *chance.sample(pieces, 3)])
        text = text[:start] + middle + text[end:]
    return text


def joined(pieces, most):
    return st.lists(st.sampled_from(pieces), max_size=most).map(pieces[0][:0].join)


@st.composite
def in_chunks(draw, data):
    cuts = sorted(draw(st.lists(st.integers(0, len(data)), max_size=8)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
