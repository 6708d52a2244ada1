"""The `longhaul` command."""

import atexit
import gc
import sys

# The default of 700 has a start-up collect hundreds of times, among objects that all stay.
_YOUNG_OBJECTS = 50_000


def main() -> None:
    gc.set_threshold(_YOUNG_OBJECTS)
    atexit.register(gc.freeze)  # Nor is there anything to gain by collecting on the way out.
    try:
        from longhaul.cli.app import app

        app(prog_name="longhaul")
    except ModuleNotFoundError as error:
        sys.exit(
            f"longhaul: this command needs {error.name}, and only the client library is installed. "
            "Install it with the extra [all], as in `pip install '.[all]'` from a clone."
        )
