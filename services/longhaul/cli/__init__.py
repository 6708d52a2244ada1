"""The `longhaul` command."""

import sys


def main() -> None:
    try:
        from longhaul.cli.app import app

        app(prog_name="longhaul")
    except ModuleNotFoundError as error:
        sys.exit(
            f"longhaul: this command needs {error.name}, and only the client library is installed. "
            "Install it with the extra [all], as in `pip install '.[all]'` from a clone."
        )
