"""What a session's log adds up to. It holds seqs, never bodies, so it stays small."""

from dataclasses import dataclass, field
from typing import Literal

from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.commands import ResourceLimits
from longhaul_contracts.events import Outcome, SessionState, Spending, Usage


@dataclass(frozen=True, slots=True)
class Prompt:
    command_id: str
    seq: int
    # Sent in `interrupt` mode, so nothing may get ahead of it.
    urgent: bool = False
    # A steer that the model has been shown.
    served: bool = False


@dataclass(frozen=True, slots=True)
class Request:
    """A permission or a question. A decided permission stays until its call starts."""

    id: str
    kind: Literal["permission", "question"]
    call_id: str
    tool_hash: str | None
    # Each question's id, and whether it takes several answers.
    questions: dict[str, bool]
    outcome: Outcome | None = None
    answer_seq: int | None = None
    # A denial that another call has used up. It still stands for its own call.
    lent: bool = False


@dataclass(frozen=True, slots=True)
class Rpc:
    """A reverse call that awaits its result."""

    id: str
    method: str
    turn_id: str | None


@dataclass(frozen=True, slots=True)
class Spent:
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float | None = None

    def plus(self, more: Spending | Usage) -> "Spent":
        usd = self.usd if more.usd is None else round((self.usd or 0) + more.usd, 9)
        return Spent(
            self.input_tokens + more.input_tokens, self.output_tokens + more.output_tokens, usd
        )


@dataclass(frozen=True, slots=True)
class Turn:
    id: str
    # None if the agent started it by itself.
    prompt: Prompt | None
    started_seq: int
    generation: int
    steers: tuple[Prompt, ...] = ()
    interrupting: bool = False
    # `session.stop` ended it, so the steers it did not serve are dropped, not queued again.
    stopped: bool = False
    running_calls: tuple[str, ...] = ()
    # The latest denials, as (call id, reason), for a worker that missed its answer.
    denied_calls: tuple[tuple[str, str], ...] = ()
    requests: tuple[Request, ...] = ()
    steps: int = 0
    running_ms: int = 0
    # By the workers that had it before this one.
    spent: Spent = Spent()
    workers_lost: int = 0

    @property
    def open_requests(self) -> list[Request]:
        return [request for request in self.requests if request.outcome is None]


@dataclass(frozen=True, slots=True)
class Binding:
    session_id: str
    body_hash: str
    provider: str
    pool: str
    labels: dict[str, str]
    policy: Policy
    # It works in a folder of the user's own, which exists on one host only.
    in_place: bool
    at_ms: int


@dataclass(frozen=True, slots=True)
class State:
    head: int = 0
    updated_ms: int = 0
    binding: Binding | None = None
    last_command_seq: int = 0
    model: str | None = None
    reasoning_effort: str | None = None
    limits: ResourceLimits | None = None

    queue: tuple[Prompt, ...] = ()
    turn: Turn | None = None
    turns: int = 0
    requests: int = 0
    standing_approvals: tuple[str, ...] = ()
    rpcs: tuple[Rpc, ...] = ()
    # Each one's id, and the seq of its start.
    tasks: dict[str, int] = field(default_factory=dict)
    tasks_to_stop: tuple[str, ...] = ()
    spent: Spent = Spent()
    steps: int = 0
    seconds: float = 0
    checkpoint_seq: int | None = None
    # The seq at which an adopted history ends.
    adopted_until: int = 0

    generation: int = 0
    worker: str | None = None
    host: str | None = None
    # The only host whose workers may take the session.
    tied_to: str | None = None
    # The worker has been told to let go, so no turn may start on it.
    releasing: bool = False
    # What the session is while it has nothing to do.
    at_rest: Literal["idle", "stopped", "error"] = "idle"
    announced: SessionState = "idle"
    announced_ms: int = 0

    @property
    def adopting(self) -> bool:
        return self.head < self.adopted_until

    @property
    def status(self) -> SessionState:
        if self.adopting:  # Its turns are over, even the one that the log has only half of.
            return "idle"
        if self.turn and self.turn.open_requests:
            return "waiting"
        if self.turn and self.worker:
            return "running"
        return "starting" if self.turn or self.queue else self.at_rest

    @property
    def wants_worker(self) -> bool:
        return self.worker is None and self.status == "starting"

    def running_ms(self, now_ms: int) -> int:
        """How long the turn has run, not counting waits for a person or a worker."""
        so_far = self.turn.running_ms if self.turn else 0
        return so_far + (max(0, now_ms - self.announced_ms) if self.announced == "running" else 0)
