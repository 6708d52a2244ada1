"""The places where a session's commands can run, by the name in a pool's `sandbox`."""

import contextlib
from functools import partial
from importlib.metadata import entry_points

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import OpenSandbox
from longhaul.runtime.sandboxes import third_party
from longhaul.runtime.system.imports import imported
from longhaul.settings import Pool
from longhaul_contracts.errors import Code

NAMES = ("auto", "bubblewrap", "landlock", "local", "container", "ssh", "kubernetes")
GROUP = "longhaul.sandboxes"


def freezes(name: str) -> bool:
    """Whether its commands outlast a lapse of the lease. It blocks."""
    if name in NAMES:
        return True
    with contextlib.suppress(AgentError), third_party.blamed(name):
        installed = entry_points(group=GROUP)
        return name in installed.names and getattr(installed[name].load(), "freezes", None) is True
    return False


def in_force(pool: Pool) -> str:
    """The sandbox that its agents get on this machine, or `none` if they are refused. It blocks."""
    if pool.sandbox != "auto":
        return pool.sandbox
    try:
        chosen: str = imported(f"{__name__}.auto").choose(pool.sandbox_options)
    except AgentError:
        return "none"
    return chosen


def load(name: str) -> OpenSandbox:
    """Imports only the one that is named. No package can replace one of ours. It blocks."""
    if name in NAMES:
        with third_party.blamed(name, retryable=False):
            own: OpenSandbox = imported(f"{__name__}.{name}").open_sandbox
        return own
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        known = ", ".join(dict.fromkeys([*NAMES, *sorted(installed.names)]))
        message = f"This worker has no sandbox named {name}. Set the pool's to one of: {known}."
        raise AgentError(Code.SANDBOX_FAILED, message)
    with third_party.blamed(name, retryable=False):
        return partial(third_party.open_sandbox, name, installed[name].load())
