"""`chaos NAME`, and `chaos -- COMMAND`."""

import logging
import secrets
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import trio
import typer
from attrs import asdict

from .._addresses import source_name
from .._chaos.examination import Examination
from .._chaos.scratch import copy_decisions, scratch_home, set_apart
from .._chaos.trial import Trial
from .._config.models import Config
from .._errors import ConfigError
from .._observe.redaction import Redactor
from .._platform.process import cancel_at_signal
from .._protocol.codec import Json, encode
from .._protocol.payloads import opened
from .._store.engines.database import Database
from .lookup import load
from .options import ConfigOption, JsonOption
from .output import counted, parse_object, print_json, print_table, say, warn
from .stderr_log import logging_to_stderr

_RATE = 0.25


def chaos(
    words: Annotated[list[str], typer.Argument(metavar="NAME | -- COMMAND...")],
    named: Annotated[
        list[str] | None,
        typer.Option(
            "--call", metavar="'TOOL [JSON]'", help="With NAME: a tool that may be called."
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(help="With a command: to repeat an earlier run.")
    ] = None,
    rate: Annotated[
        float, typer.Option(min=0, max=1, help="With a command: the share of calls with a fault.")
    ] = _RATE,
    path: ConfigOption = None,
    as_json: JsonOption = False,
) -> int:
    is_command = "--" in sys.argv
    if is_command and (named or sys.argv[sys.argv.index("--") + 1 :] != words):
        raise typer.BadParameter("give a server's NAME or -- COMMAND, and --call only with a NAME")
    if not is_command and (len(words) > 1 or seed is not None or rate != _RATE):
        raise typer.BadParameter("give one server's NAME alone, or put -- before a command")
    config = load(path)
    if is_command:
        return _try_command(
            config, words, Trial(secrets.randbelow(10**6) if seed is None else seed, rate), as_json
        )
    parts = [it.strip().partition(" ") for it in named or ()]
    calls = [(name, opened(parse_object(rest or "{}"))) for name, _, rest in parts]
    return _examine(config.here(), words[0], calls, as_json)


def _examine(config: Config, name: str, named: list[tuple[str, Json]], as_json: bool) -> int:
    servers = {source_name(it.name): it for it in config.servers}
    if (server := servers.get(source_name(name))) is None:
        usual = (
            f"no enabled MCP server is named {name!r}. These are: {', '.join(servers) or 'none'}"
        )
        raise ConfigError(config.refused.get(name, usual))
    examination, redactor = Examination(set_apart(config), server, named), Redactor(config.secrets)

    async def main(home: Path) -> bool:
        async with trio.open_nursery() as nursery:
            await nursery.start(cancel_at_signal, scope := trio.CancelScope())
            with scope:
                await examination.run(home, redactor)
            nursery.cancel_scope.cancel()
        return not scope.cancelled_caught

    with scratch_home() as home, logging_to_stderr(redactor, logging.ERROR):
        if not trio.run(main, home):
            return 130
    findings, settings = examination.findings, examination.settings
    if as_json:
        calls = {"called": examination.called, "failures": examination.failures}
        print_json(
            {"server": name, "checks": [*map(asdict, findings)], **calls, "settings": settings}
        )
    else:
        print_table([name, "", ""], [(it.check, it.verdict, it.detail) for it in findings])
        failures = [f"  {tool} has failed: {why}" for tool, why in examination.failures.items()]
        say("", f"Tools that were called: {', '.join(examination.called) or 'none'}", *failures)
        lines = [f"  {key}: {encode(value).decode()}" for key, value in settings.items()]
        say(*(["Settings for its entry:", *lines] if lines else ["It needs no other settings."]))
    return int(any(it.verdict == "no" for it in findings))


def _try_command(config: Config, command: list[str], trial: Trial, as_json: bool) -> int:
    redactor = Redactor(config.secrets)
    with scratch_home() as home:
        copy_decisions(config, home)
        config = set_apart(config)
        warn(f"hermes-actors: the seed is {trial.seed}. The servers are real, and so are writes.")
        warn(f"hermes-actors: commands such as `approve` come here with HERMES_ACTORS_HOME={home}")
        with logging_to_stderr(redactor):
            trio.run(lambda: trial.run(config, home, redactor, command, is_quiet=as_json))
        with closing(Database(home)) as database:
            report = trial.report(database)
    if as_json:
        print_json(report)
    else:
        _print_trial(report)
    if trial.status == 0 and not report["calls"]:
        raise ConfigError(
            "the command has made no call here, so nothing was tested. Have it run `hermes-actors "
            "connect` with its own environment, or use HERMES_ACTORS_URL and HERMES_ACTORS_TOKEN"
        )
    return int(trial.status != 0 or bool(report["repeated_writes"]))


def _print_trial(report: Json) -> None:
    faults = ", ".join(f"{count} {kind}" for kind, count in report["faults"].items()) or "none"
    say("", f"{counted(report['calls'], 'call')}. Faults: {faults}.")
    if failures := report["failures"]:
        say("", "The failures that it has met:")
        rows = [(it["tool"], it["outcome"], ", ".join(it["faults"])) for it in failures]
        print_table(["tool", "outcome", "fault"], rows)
    say("")
    for write in report["repeated_writes"]:
        times = f"ran {write['runs']} times"
        if write["runs"] < write["sends"]:
            times = f"was sent {write['sends']} times, and may have run each time"
        say(f"REPEATED: {write['tool']} {write['arguments'] or ''} {times}.")
        say(f"  The first had ended as {write['outcome']}, so it may have run.")
    for write in report["unclear_writes"]:
        after = write["next_call"]
        say(
            f"UNCLEAR: {write['tool']} {write['arguments'] or ''} has lost its answer.",
            f"  Later calls of that tool, any of which may be a retry: {write['later_calls']}.",
            f"  The next had {after['arguments'] or 'no arguments'}: {after['outcome']}.",
        )
    if not (lost := report["lost_writes"]):
        say("No write has lost its answer, so this run says nothing about repeats.")
    elif not (report["repeated_writes"] or report["unclear_writes"]):
        say(f"{counted(lost, 'write')} lost an answer, and no call of the same tool has followed.")
    if (status := report["exit_status"]) != 0:
        say(
            "The command was cut short." if status is None else f"The command exited with {status}."
        )
    say(f"To repeat this run, add --seed {report['seed']}.")
