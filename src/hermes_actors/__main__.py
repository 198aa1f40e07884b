"""The program."""

import sys


def main() -> None:
    try:
        from ._cli import run_command

        sys.exit(run_command())
    except* KeyboardInterrupt:  # During the imports, or inside a group, where Typer misses it.
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
