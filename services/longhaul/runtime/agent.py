"""The interface between a worker and the agents it runs."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from longhaul.runtime.sandboxes.local import LocalSandbox
from longhaul_contracts import bootstrap
from longhaul_contracts.events import (
    ContextCompacted,
    Question,
    TaskEnded,
    TaskStarted,
    ToolStatus,
    ToolUse,
)
from longhaul_contracts.model import Failure

Notice = TaskStarted | TaskEnded | ContextCompacted
Stream = Literal["message", "reasoning", "tool"]


class AgentError(Exception):
    """The agent cannot go on. Its turn fails with this message, which says what to do."""

    def __init__(self, code: str, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable


@dataclass(frozen=True)
class Launch:
    """What it takes to start a session's agent. An earlier conversation is found in `home`."""

    config: bootstrap.Agent
    cwd: Path
    home: Path
    sandbox: LocalSandbox
    # The operator's own program for this provider, in place of the default.
    program: Path | None
    # Takes what happens outside turns too. The worker fills in `turn_id`.
    notify: Callable[[Notice], None]


@dataclass(frozen=True)
class Prompt:
    command_id: str
    text: str
    # A line that tells the agent who speaks, where the product said.
    speaker: str | None = None


@dataclass(frozen=True)
class Denied:
    """A call may not run, or a question gets no answer. `reason` is for the agent."""

    reason: str


@dataclass(frozen=True)
class Answered:
    answers: dict[str, list[str]]
    note: str | None = None


@dataclass(frozen=True)
class TurnResult:
    status: Literal["completed", "interrupted", "failed"]
    text: str = ""
    # Command ids of the steers that the model saw. The others are queued again.
    steers_served: tuple[str, ...] = ()
    # For this turn alone. Input tokens include cached ones.
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None
    error: Failure | None = None


class Turn(Protocol):
    """The worker's side of a turn. It takes any text: size and encoding are its concern.

    Reports are logged in the order of the calls. A coroutine waits while the worker's buffer is
    full, which is how a slow log slows the agent.
    """

    @property
    def id(self) -> str: ...

    @property
    def prompt(self) -> Prompt: ...

    def delta(self, stream: Stream, item_id: str, text: str) -> None:
        """More text for live readers. `item_id` is that of the message or call it belongs to."""

    async def said(self, message_id: str, text: str) -> None: ...

    async def reasoned(self, message_id: str, text: str) -> None: ...

    async def hold(self, call_id: str, tool: ToolUse) -> Denied | None:
        """Returns None once the call is committed and may run. A person may take days."""

    async def call_ended(self, call_id: str, status: ToolStatus, output: str) -> None:
        """Ignored for a call that `hold` did not let run."""

    async def ask(self, call_id: str, questions: list[Question]) -> Answered | Denied: ...


class Agent(Protocol):
    """One session's running agent. It serves one turn at a time."""

    async def run(self, turn: Turn) -> TurnResult:
        """After an `AgentError` or a cancellation, the worker closes the agent."""

    async def steer(self, prompt: Prompt) -> None:
        """Offers the running turn another prompt. One it does not serve must leave no trace."""

    async def interrupt(self) -> None:
        """Asks `run` to return soon. It may come just before `run` returns anyway."""

    async def stop_task(self, task_id: str) -> None: ...


# Entering starts the agent, or raises `AgentError`; leaving ends all of its processes.
Provider = Callable[[Launch], AbstractAsyncContextManager[Agent]]
