"""The command's entry."""

import sys
from pathlib import Path

from tokenmill.runner.launch import launch


def main() -> None:
    """`run` only passes its arguments on, so it can spare the time that typer takes to import."""
    match sys.argv[1:]:
        case ["run", settings, *flags] if not settings.startswith("-"):
            launch(Path(settings), flags)
        case _:
            from tokenmill import cli

            cli.main()


if __name__ == "__main__":
    main()
