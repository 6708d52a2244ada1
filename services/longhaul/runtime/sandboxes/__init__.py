"""The places where a session's commands can run, by the name in a pool's `sandbox`."""

from longhaul.extensions.sandboxes import OpenSandbox
from longhaul.runtime.sandboxes import local


def load(name: str) -> OpenSandbox:
    return local.open_sandbox
