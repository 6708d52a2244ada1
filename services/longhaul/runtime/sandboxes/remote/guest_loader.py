"""Packs the guest into one line, which a short command on the far side reads and runs."""

from pathlib import Path

from longhaul.runtime.sandboxes import cgroups, keeper
from longhaul.runtime.sandboxes.remote import changes, folder_lock, guest, tree, wire
from longhaul_contracts import limits
from longhaul_contracts.errors import Code

# The alarm ends a guest whose source never comes.
_COMMAND = "import signal,sys;signal.alarm(120);{}exec(eval(sys.stdin.buffer.readline()))"
_LOADER = """
if sys.version_info < (3, 9):
    sys.exit("The sandbox needs Python 3.9 or later.")
import __future__
sources = {!a}
for name, source in sources.items():
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec", __future__.annotations.compiler_flag), vars(module))
module.main(sources[{!a}])
"""
# As much as `cgroups` and the guest use of modules that need more than the standard library.
_EXCERPTS = {
    "longhaul.runtime.sandboxes": "",
    "longhaul.runtime.sandboxes.remote": "",
    "longhaul.extensions.agents": """
class AgentError(Exception):
    def __init__(self, code, message, retryable=False):
        self.args, self.retryable = (message,), retryable
""",
    "longhaul_contracts.commands": "from types import SimpleNamespace as ResourceLimits",
    "longhaul_contracts.errors": f"class Code: SANDBOX_FAILED = '{Code.SANDBOX_FAILED}'",
    "longhaul_contracts.limits": f"MIB = {limits.MIB}",
}
_SOURCES = _EXCERPTS | {
    each.__name__: Path(str(each.__file__)).read_text(encoding="utf-8")
    for each in (keeper, cgroups, wire, tree, changes, folder_lock, guest)
}

PROGRAM = f"{_LOADER.format(_SOURCES, keeper.__name__)!a}\n".encode()


def guest_command(python: str, first: str = "") -> list[str]:
    """What to run on the far side. It holds nothing of the session's."""
    return [python, "-I", "-S", "-c", _COMMAND.format(first)]
