"""Where two transcripts differ, once what varies from run to run is masked."""

import json
import re
from fnmatch import fnmatchcase

from attrs import frozen

ABSENT = "(absent)"


@frozen
class Difference:
    """`direct` and `through` are whole parts of the transcripts, and differ at `path`."""

    step: dict
    path: tuple
    direct: dict
    through: dict
    values: tuple

    def __str__(self):
        direct, through = (json.dumps(it, ensure_ascii=False)[:600] for it in self.values)
        return f"{str(self.step)[:400]} at {self.path}\n  direct:  {direct}\n  through: {through}"


def differences(direct, through):
    for key in direct | through:
        pair = direct.get(key, {}), through.get(key, {})
        step = (pair[0] or pair[1])["step"]
        for path, values in _walk(*({**it, "step": step} for it in pair), ()):
            yield Difference(step, path, *pair, values)


def _walk(left, right, path):
    if isinstance(left, dict) and isinstance(right, dict):
        for key in left | right:
            yield from _walk(left.get(key, ABSENT), right.get(key, ABSENT), (*path, key))
    elif isinstance(left, list) and isinstance(right, list) and len(left) == len(right):
        for index, pair in enumerate(zip(left, right, strict=True)):
            yield from _walk(*pair, (*path, index))
    elif left != right or type(left) is not type(right):  # To Python, True is 1.
        yield path, (left, right)


def subject_of(step):
    """The tool, prompt or resource that a step names, or else its method."""
    params = step["params"] if isinstance(step["params"], dict) else {}
    return params.get("name") or params.get("uri") or step["method"]


def masked(transcript, varying):
    """`varying` maps globs for a step's subject to a pattern, which is masked in that step alone.

    Each string or number is matched with its key before it, as in `"total":5`.
    """
    transcript = dict(transcript)
    for key, part in transcript.items():
        for globs, pattern in varying.items():
            if any(fnmatchcase(subject_of(part["step"]), glob) for glob in globs.split()):
                transcript[key] = _mask(transcript[key], pattern) | {"step": part["step"]}
    return transcript


def _mask(value, pattern, key=""):
    if isinstance(value, dict):
        return {name: _mask(it, pattern, name) for name, it in value.items()}
    if isinstance(value, list):
        return [_mask(it, pattern, key) for it in value]
    text, count = re.subn(pattern, "(varies)", f'"{key}":{value}')
    return text if count else value
