"""What is public can never be taken back, so each addition is made in public_api.txt too."""

import importlib
import inspect
import re
from pathlib import Path

import attrs
import pytest

import hermes_actors
from hermes_actors import GatewayError

MODULES = ["hermes_actors", "hermes_actors.actors", "hermes_actors.aio", "hermes_actors.testing"]


def parameters_of(function):
    """Their names and kinds, with `=` after one that may be left out."""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else 0)
        for each in inspect.signature(function).parameters.values()
    ]
    return re.sub(r"self(, )?|(?<==)0", "", str(inspect.Signature(bare)))


def members_of(kind):
    """Those that our own classes give it."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("hermes_actors"):
            fields = attrs.fields_dict(base) if attrs.has(base) else inspect.get_annotations(base)
            assigned = re.findall(r"self\.(\w+)(?:: .*)? = ", inspect.getsource(base))
            found |= dict.fromkeys([*assigned, *fields]) | vars(base)
    return {name: found[name] for name in sorted(found) if not name.startswith("_")}


def describe(module):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value):
            yield f"{module.__name__}.{name}"
            members = members_of(value)
            if data := [key for key in members if not inspect.isfunction(members[key])]:
                yield f"    {', '.join(data)}"
            for key in members:
                if key not in data:
                    yield f"    {key}{parameters_of(members[key])}"
        else:
            yield f"{module.__name__}.{name}{parameters_of(value) if callable(value) else ''}"


def test_the_public_names_and_their_members_are_those_on_the_list():
    found = [line for name in MODULES for line in describe(importlib.import_module(name))]
    assert found == Path(__file__).with_name("public_api.txt").read_text().splitlines()


@pytest.mark.parametrize("name", MODULES)
def test_nothing_else_shows_and_everything_has_a_docstring(name):
    module = importlib.import_module(name)
    # pytest adds names with an @ to the modules of a package that has a plugin for it.
    shown = {each for each in dir(module) if not each.startswith(("_", "@"))}
    assert shown == set(module.__all__) - {"__version__"}
    assert [each for each in shown if not getattr(module, each).__doc__] == []


def test_no_other_module_is_public():
    folder = Path(hermes_actors.__file__).parent
    modules = [path.relative_to(folder) for path in folder.rglob("*.py")]
    public = {path.parts[0] for path in modules if not path.parts[0].startswith("_")}
    assert public == {"actors", "aio", "integrations", "testing"}
    named = {str(path) for path in modules if not any(part[0] == "_" for part in path.parts)}
    assert named == {
        f"integrations/{it}.py" for it in ("langchain", "openai_agents", "pydantic_ai")
    }


def test_every_error_of_the_gateway_has_one_base():
    values = [getattr(hermes_actors, name) for name in hermes_actors.__all__]
    errors = [each for each in values if inspect.isclass(each) and issubclass(each, Exception)]
    assert errors
    assert [each for each in errors if not issubclass(each, GatewayError)] == []
