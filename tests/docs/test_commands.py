"""docs/commands.md against the program, and every command line that the project shows."""

import json
import os
import re
import shlex
from unittest import mock

import pytest
import typer.main

from hermes_actors._cli.app import app
from tests.docs.manual import PAGES, ROOT, blocks, prose, spans, tables, text_of

PROGRAM = typer.main.get_command(app)
TABLES = tables("docs/commands.md")


def chosen(group, name):
    """A group lists stand-ins, and imports a command only when it is chosen."""
    return group.resolve_command(typer.Context(group), [name])[1]


def commands_under(group):
    for name in group.commands:
        command = chosen(group, name)
        if hasattr(command, "commands"):
            yield from ((f"{name} {rest}", each) for rest, each in commands_under(command))
        else:
            yield name, command


COMMANDS = dict(commands_under(PROGRAM))
SYNOPSES = {
    re.match(r"[a-z -]+", synopsis := spans(first)[0])[0].strip(): (synopsis, shared)
    for first, shared, _ in TABLES["Commands"]
}
SPELLINGS = {
    alias: spans(same)[0] for names, same in TABLES["Hermes's spellings"] for alias in spans(names)
}


def options_of(command):
    return [it for it in command.params if it.param_type_name == "option" and not it.hidden]


def test_the_manual_has_every_command_and_no_other():
    assert SYNOPSES.keys() | SPELLINGS.keys() == COMMANDS.keys()
    for alias, name in SPELLINGS.items():
        assert COMMANDS[alias].callback.__wrapped__ is COMMANDS[name].callback.__wrapped__


@pytest.mark.parametrize("name", SYNOPSES)
def test_a_synopsis_has_the_commands_arguments_options_and_defaults(name):
    (synopsis, shared), command = SYNOPSES[name], COMMANDS[name]
    usages = re.findall(r"\[(--[^\]]*)\]", synopsis)
    general = {spans(usage)[0].split()[0]: spans(usage)[0] for usage, _ in TABLES["Shared options"]}
    usages += [general[f"--{word}"] for word in re.findall(r"\w+", shared)]

    def shape(flag, _, value):
        return flag, "VALUE" if value.isupper() else value

    assert sorted(shape(*usage.partition(" ")) for usage in usages) == sorted(
        (it.opts[0], "" if it.is_flag else "VALUE" if it.default is None else str(it.default))
        for it in options_of(command)
    )
    words = re.sub(r"\[--[^\]]*\]", "", synopsis.removeprefix(name)).split()
    assert [(not word.startswith("["), word.endswith("...")) for word in words] == [
        (it.required, it.nargs == -1) for it in command.params if it.param_type_name == "argument"
    ]


def test_the_manual_has_the_short_forms_and_the_programs_own_options():
    text = " ".join(prose("docs/commands.md").split())
    options = [it for command in COMMANDS.values() for it in options_of(command)]
    short_forms = {(it.opts[1], it.opts[0]) for it in options if len(it.opts) > 1}
    assert set(re.findall(r"`(-\w)` for `(--[\w-]+)`", text)) == short_forms
    assert {it.opts[0] for it in options_of(PROGRAM)} <= set(spans(text))


def command_lines():
    lines = []
    for page in PAGES:
        lines += [*spans(prose(page)), *"".join(blocks(page, "sh")).splitlines()]
        for block in blocks(page, "json"):
            for words in re.findall(r'"command": "hermes-actors", "args": (\[.*?\])', block):
                lines.append(shlex.join(["hermes-actors", *json.loads(words)]))
    for path in [*ROOT.glob("examples/*.yaml"), ROOT / "docs/hermes-actors.service"]:
        lines += re.findall(r"(?:^# +|/bin/)(hermes-actors .*)", path.read_text(), re.M)
    return sorted({line for line in lines if line.startswith("hermes-actors ")})


def parse(line):
    """Raises if the program would refuse it. Nothing is run."""
    command, words = PROGRAM, shlex.split(line, comments=True)[1:]
    while hasattr(command, "commands"):
        command, words = chosen(command, command.commands[words[0]].name), words[1:]
    with mock.patch.dict(os.environ):  # Parsing `--store` sets a variable.
        command.make_context(command.name, words)


def test_every_command_line_parses():
    lines = command_lines()
    assert len(lines) > 20
    for line in lines:
        try:
            parse(line)
        except Exception as error:
            pytest.fail(f"{line}: {error!r}")


@pytest.mark.parametrize("line", ["walk", "run --stdin", "why", "stop now", "calls -n many"])
def test_a_wrong_command_line_would_be_noticed(line):
    with pytest.raises(Exception, match=r"walk|--stdin|request_id|REQUEST_ID|now|integer"):
        parse(f"hermes-actors {line}")


def test_every_make_target_exists():
    lines = [line for page in PAGES for line in (*spans(prose(page)), *blocks(page, "sh"))]
    shown = set(re.findall(r"^make (\w+)", "\n".join(lines), re.M))
    assert {"run", "test"} <= shown <= set(re.findall(r"^(\w+):", text_of("Makefile"), re.M))
