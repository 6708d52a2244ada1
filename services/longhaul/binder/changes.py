"""What a bootstrap, a command and an `event.ack` each do to a session, and how each is answered."""

from dataclasses import dataclass

from longhaul.binder.reading import Binding, Bootstrapping, Incoming
from longhaul.core import intake, views
from longhaul.core.decide import LeaseLost, rejection
from longhaul.core.state import State
from longhaul.log.draft import CommandRow, Draft
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import CommandReceived, CommandRejected
from longhaul_contracts.frames import Answer, CommandAck, EventAck, FrameRejected


@dataclass(frozen=True)
class Result:
    answers: list[Answer]
    session_id: str | None = None
    # Set when early commands are waiting, which this change may have made due.
    next_number: int | None = None
    # The bootstrap is admitted, and has its answers once the rest of its history is in the log.
    adopting: bool = False


def bootstrap(draft: Draft, frame: Bootstrapping) -> Result:
    try:
        binding = admitted(draft, frame.binding)
    except Refusal as refusal:
        seen = draft.seen(frame.command_key)
        answer: Answer = intake.ack_of(rejection(frame.command_id, frame.command_seq, refusal))
        if seen.ack or seen.other_body:  # Its id has an ack, which a second one would contradict.
            answer = rejected_frame(refusal)
        # A sender with no authority does not get the session's id either.
        return Result([answer]) if refusal.code == Code.AUTHORITY_DENIED else _result(draft, answer)
    return bind(draft, binding)


def bind(draft: Draft, binding: Binding) -> Result:
    """Like `bootstrap`, but raises a refusal."""
    admitted(draft, binding)
    leases = binding.sandbox_leases
    newer = binding.connection_generation > draft.connection_generation
    if newer and leases is not None and draft.lease not in leases:
        draft.apply(LeaseLost(excused=True))  # A move: the sandbox that it leaves is fenced.
    draft.connection_generation = binding.connection_generation
    draft.apply(binding.bound)
    draft.supply(binding.credentials)
    return repeat(draft, binding)


def repeat(draft: Draft, binding: Binding) -> Result:
    """The answers to a bootstrap that has been admitted."""
    if draft.state.adopting:
        return Result([], adopting=True)
    # Taken before the initial command applies, since it is sent before that command's ack.
    state = views.runtime_state(draft.state)
    return _result(draft, state, _arrived(draft, binding.initial) if binding.initial else None)


def admitted(draft: Draft, binding: Binding | Refusal) -> Binding:
    if isinstance(binding, Refusal):
        raise binding
    if not draft.state.binding:
        if binding.objection:
            raise binding.objection
    elif draft.state.binding.body_hash != binding.bound.body_hash:
        raise Refusal(Code.CONFIGURATION_CONFLICT, "body: the session is bound to a different one")
    if binding.connection_generation < draft.connection_generation:
        detail = f"connectionGeneration: {draft.connection_generation} has been seen already"
        raise Refusal(Code.STALE_GENERATION, detail)
    return binding


def command(draft: Draft, incoming: Incoming) -> Result:
    return _result(draft, _arrived(draft, incoming))


def early_command(draft: Draft, incoming: Incoming, *, overdue: bool) -> Result:
    """Another look at a command that was waiting when it was read from Postgres."""
    if not draft.seen(incoming.key).waiting:
        return _result(draft)
    state = _for_commands(draft)
    if overdue and not intake.is_due(state, incoming.proposal.command_seq):
        _remember(draft, incoming)
        return _result(draft, intake.given_up(state, incoming.proposal))
    return _result(draft, _take(draft, incoming))


def _arrived(draft: Draft, incoming: Incoming) -> CommandAck | None:
    """A copy of a waiting command does nothing: the stored one, perhaps a conflict, applies."""
    return None if draft.seen(incoming.key).waiting else _take(draft, incoming)


def _take(draft: Draft, incoming: Incoming) -> CommandAck | None:
    seen = draft.seen(incoming.key)
    state = _for_commands(draft)
    match step := intake.intake(state, incoming.proposal, seen, draft.early_commands):
        case intake.Apply(proposal):
            outcome = draft.apply(proposal)[0]
            assert isinstance(outcome, CommandReceived | CommandRejected)
            ack = intake.ack_of(outcome)
            _remember(draft, incoming, ack=ack.encode())
            draft.news_for_worker = True
            return ack
        case intake.Wait(proposal):
            if not seen.waiting:
                _remember(draft, incoming, waiting=proposal.encode())
            return None
        case _:
            return step


def _for_commands(draft: Draft) -> State:
    """A command finds no session until an adopted history is whole, so none lands inside it."""
    return State() if draft.state.adopting else draft.state


def _remember(
    draft: Draft, incoming: Incoming, ack: bytes | None = None, waiting: bytes | None = None
) -> None:
    traceparent = draft.traceparent if waiting else None
    row = CommandRow(incoming.proposal.command_seq, ack, waiting, traceparent, incoming.arrived_at)
    draft.remember(incoming.key, row)


def event_ack(draft: Draft, frame: EventAck) -> Result:
    if not draft.state.binding:
        raise Refusal(Code.UNKNOWN_SESSION, "subject: no such session; bootstrap it first")
    if frame.high_water_mark > draft.state.head:
        raise Refusal(Code.INVALID_FRAME, f"highWaterMark: the last event is {draft.state.head}")
    draft.acked_event_seq = max(draft.acked_event_seq, frame.high_water_mark)
    return Result([])


def rejected_frame(refusal: Refusal) -> FrameRejected:
    return FrameRejected(error_code=refusal.code, detail=refusal.detail)


def _result(draft: Draft, *answers: Answer | None) -> Result:
    binding = _for_commands(draft).binding
    return Result(
        [each for each in answers if each],
        binding.session_id if binding else None,
        draft.state.last_command_seq + 1 if binding and draft.early_commands else None,
    )
