"""The program."""

import gc
import sys

from ._errors import ConfigError, GatewayError, first_leaf


def main() -> None:
    try:
        sys.exit(_run())
    except* KeyboardInterrupt:  # During the imports, or inside a group, where Typer misses it.
        raise SystemExit(130) from None


def _run() -> int:
    """Return the exit status."""
    status = 0
    try:
        _dispatch(sys.argv[1:])
    except* GatewayError as errors:
        from ._observe.terminal import printable

        error = first_leaf(errors)
        print(f"hermes-actors: {printable(str(error))}", file=sys.stderr)
        status = 2 if isinstance(error, ConfigError) else 1
    return status


def _dispatch(arguments: list[str]) -> None:
    """A link and its gateway do without Typer, which is large and slow to import."""
    if arguments[:1] == ["connect"]:
        from ._link.command import connect, read_options

        if (options := read_options(arguments[1:])) is not None:
            connect(**options)
            return
    if arguments[:3] in (["run", "--on-demand"], ["run", "--on-demand", "--config"]):
        gc.set_threshold(500_000)  # The imports make much, and next to no garbage.
        from ._cli.on_demand import run_on_demand

        run_on_demand(*arguments[3:4])
        return
    from ._cli.app import run_command

    run_command()


if __name__ == "__main__":
    main()
