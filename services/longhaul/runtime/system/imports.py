"""Imports a provider's or a sandbox's code, from any thread."""

import threading
from importlib import import_module
from types import ModuleType

# Two threads that enter a package with circular imports, as `mcp` is, at different modules can
# deadlock. Python then fails one of them, and leaves the package half made for good.
ONE_AT_A_TIME = threading.Lock()


def imported(name: str) -> ModuleType:
    with ONE_AT_A_TIME:
        return import_module(name)
