"""Applies a bootstrap, a command or an `event.ack` to a session, and builds the answer."""

from dataclasses import dataclass

from longhaul.binder.parse import Binding, Bootstrapping, Incoming
from longhaul.core.session import deduplication, views
from longhaul.core.session.decide import LeaseLost, rejection
from longhaul.core.session.state import State
from longhaul.log.unit_of_work import CommandRow, UnitOfWork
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


def bootstrap(unit: UnitOfWork, frame: Bootstrapping) -> Result:
    try:
        binding = admitted(unit, frame.binding)
    except Refusal as refusal:
        seen = unit.seen(frame.command_key)
        answer: Answer = deduplication.ack_of(
            rejection(frame.command_id, frame.command_seq, refusal)
        )
        if seen.ack or seen.other_body:  # Its id has an ack, which a second one would contradict.
            answer = rejected_frame(refusal)
        # A sender with no authority does not get the session's id either.
        return Result([answer]) if refusal.code == Code.AUTHORITY_DENIED else _result(unit, answer)
    return bind(unit, binding)


def bind(unit: UnitOfWork, binding: Binding) -> Result:
    """Like `bootstrap`, but raises a refusal."""
    admitted(unit, binding)
    leases = binding.sandbox_leases
    newer = binding.connection_generation > unit.connection_generation
    if newer and leases is not None and unit.lease not in leases:
        unit.apply(LeaseLost(excused=True))  # A move: the sandbox that it leaves is fenced.
    unit.connection_generation = binding.connection_generation
    unit.apply(binding.bound)
    unit.supply(binding.credentials)
    return repeat(unit, binding)


def repeat(unit: UnitOfWork, binding: Binding) -> Result:
    """The answers to a bootstrap that has been admitted."""
    if unit.state.adopting:
        return Result([], adopting=True)
    # Taken before the initial command applies, since it is sent before that command's ack.
    state = views.runtime_state(unit.state)
    return _result(unit, state, _arrived(unit, binding.initial) if binding.initial else None)


def admitted(unit: UnitOfWork, binding: Binding | Refusal) -> Binding:
    if isinstance(binding, Refusal):
        raise binding
    if not unit.state.binding:
        if binding.objection:
            raise binding.objection
    elif unit.state.binding.body_hash != binding.bound.body_hash:
        raise Refusal(Code.CONFIGURATION_CONFLICT, "body: the session is bound to a different one")
    if binding.connection_generation < unit.connection_generation:
        detail = f"connectionGeneration: {unit.connection_generation} has been seen already"
        raise Refusal(Code.STALE_GENERATION, detail)
    return binding


def command(unit: UnitOfWork, incoming: Incoming) -> Result:
    return _result(unit, _arrived(unit, incoming))


def early_command(unit: UnitOfWork, incoming: Incoming, *, overdue: bool) -> Result:
    """Another look at a command that was waiting when it was read from Postgres."""
    if not unit.seen(incoming.key).waiting:
        return _result(unit)
    state = _for_commands(unit)
    if overdue and not deduplication.is_due(state, incoming.proposal.command_seq):
        _remember(unit, incoming)
        return _result(unit, deduplication.given_up(state, incoming.proposal))
    return _result(unit, _take(unit, incoming))


def _arrived(unit: UnitOfWork, incoming: Incoming) -> CommandAck | None:
    """A copy of a waiting command does nothing: the stored one, perhaps a conflict, applies."""
    return None if unit.seen(incoming.key).waiting else _take(unit, incoming)


def _take(unit: UnitOfWork, incoming: Incoming) -> CommandAck | None:
    seen = unit.seen(incoming.key)
    state = _for_commands(unit)
    match step := deduplication.intake(state, incoming.proposal, seen, unit.early_commands):
        case deduplication.Apply(proposal):
            outcome = unit.apply(proposal)[0]
            assert isinstance(outcome, CommandReceived | CommandRejected)
            ack = deduplication.ack_of(outcome)
            _remember(unit, incoming, ack=ack.encode())
            unit.news_for_worker = True
            return ack
        case deduplication.Wait(proposal):
            if not seen.waiting:
                _remember(unit, incoming, waiting=proposal.encode())
            return None
        case _:
            return step


def _for_commands(unit: UnitOfWork) -> State:
    """A command finds no session until an adopted history is whole, so none lands inside it."""
    return State() if unit.state.adopting else unit.state


def _remember(
    unit: UnitOfWork, incoming: Incoming, ack: bytes | None = None, waiting: bytes | None = None
) -> None:
    traceparent = unit.traceparent if waiting else None
    row = CommandRow(incoming.proposal.command_seq, ack, waiting, traceparent, incoming.arrived_at)
    unit.remember(incoming.key, row)


def event_ack(unit: UnitOfWork, frame: EventAck) -> Result:
    if not unit.state.binding:
        raise Refusal(Code.UNKNOWN_SESSION, "subject: no such session; bootstrap it first")
    if frame.high_water_mark > unit.state.head:
        raise Refusal(Code.INVALID_FRAME, f"highWaterMark: the last event is {unit.state.head}")
    unit.acked_event_seq = max(unit.acked_event_seq, frame.high_water_mark)
    return Result([])


def rejected_frame(refusal: Refusal) -> FrameRejected:
    return FrameRejected(error_code=refusal.code, detail=refusal.detail)


def _result(unit: UnitOfWork, *answers: Answer | None) -> Result:
    binding = _for_commands(unit).binding
    return Result(
        [each for each in answers if each],
        binding.session_id if binding else None,
        unit.state.last_command_seq + 1 if binding and unit.early_commands else None,
    )
