"""The places where a session's commands can run, by the name in a pool's `sandbox`."""

import contextlib
import logging
import os
import traceback
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from longhaul.exception_groups import first_cause
from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Address, Enclosure, OpenSandbox, Process, Sandbox
from longhaul.runtime.secrets.mask import Mask
from longhaul.runtime.system.imports import imported
from longhaul.settings import Pool
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.errors import Code

NAMES = ("auto", "bubblewrap", "landlock", "local", "container", "ssh", "kubernetes")
GROUP = "longhaul.sandboxes"

T = TypeVar("T")

_CAUSE_CHARS = 1000

_logger = logging.getLogger(__name__)


def freezes(name: str) -> bool:
    """Whether its commands outlast a lapse of the lease. It blocks."""
    if name in NAMES:
        return True
    with contextlib.suppress(AgentError), blamed(name):
        installed = entry_points(group=GROUP)
        return name in installed.names and getattr(installed[name].load(), "freezes", None) is True
    return False


def check(pool: Pool) -> None:
    """Raises `AgentError` if no machine could open it as it is set. It blocks."""
    load(pool.sandbox)
    if pool.sandbox in NAMES:
        module = "confined" if pool.confines else pool.sandbox
        imported(f"{__name__}.{module}").options_of(pool.sandbox_options)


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
        with blamed(name, retryable=False):
            own: OpenSandbox = imported(f"{__name__}.{name}").open_sandbox
        return own
    installed = entry_points(group=GROUP)
    if name not in installed.names:
        known = ", ".join(dict.fromkeys([*NAMES, *sorted(installed.names)]))
        message = f"This worker has no sandbox named {name}. Set the pool's to one of: {known}."
        raise AgentError(Code.SANDBOX_FAILED, message)
    with blamed(name, retryable=False):
        return partial(_open_third_party, name, installed[name].load())


class _Wrapped:
    """A sandbox from another package. Whatever it raises becomes `longhaul.sandbox-failed`."""

    def __init__(self, name: str, inner: Sandbox) -> None:
        self._name = name
        self._inner = inner

    @property
    def env(self) -> Mapping[str, str]:
        with blamed(self._name):
            return self._inner.env

    @property
    def program(self) -> Path | None:
        with blamed(self._name):
            return self._inner.program

    def start(
        self, argv: Sequence[str], cwd: Path, env: Mapping[str, str] | None = None
    ) -> AbstractAsyncContextManager[Process]:
        return _entered(self._name, lambda: self._inner.start(argv, cwd, env))

    async def sync(self, folder: Path | None = None) -> None:
        with blamed(self._name):
            await self._inner.sync(folder)

    def reach(self, address: Address) -> AbstractAsyncContextManager[Address]:
        return _entered(self._name, lambda: self._inner.reach(address))

    async def limit(self, limits: ResourceLimits) -> None:
        with blamed(self._name):
            await self._inner.limit(limits)


@contextlib.asynccontextmanager
async def _open_third_party(
    name: str, opening: OpenSandbox, enclosure: Enclosure
) -> AsyncIterator[Sandbox]:
    async with _entered(name, partial(opening, enclosure)) as inner:
        yield _Wrapped(name, inner)


@contextlib.contextmanager
def blamed(name: str, *, retryable: bool = True) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as raised:
        error = first_cause(raised) if isinstance(raised, Exception) else raised
        if isinstance(error, AgentError):
            raise error from None
        # A hosted sandbox's own key is most likely among the worker's variables.
        (mask := Mask()).add_variables(os.environ)
        _logger.error("The sandbox %s failed:\n%s", name, mask.text(traceback.format_exc()))
        cause = mask.text(f"{type(error).__name__}: {error}")[:_CAUSE_CHARS]
        message = f"The sandbox {name} failed with {cause}\nThe worker's log has more."
        raise AgentError(Code.SANDBOX_FAILED, message, retryable=retryable) from None


@contextlib.asynccontextmanager
async def _entered(
    name: str, make: Callable[[], AbstractAsyncContextManager[T]]
) -> AsyncIterator[T]:
    """What the block itself raises is not the sandbox's fault, and passes by untouched."""
    stack = contextlib.AsyncExitStack()
    with blamed(name):
        value = await stack.enter_async_context(make())
    try:
        yield value
    finally:
        with blamed(name):
            await stack.aclose()
