"""Whether a command is a repeat, is early, or is due: the rules of "once, and in order"."""

from dataclasses import dataclass

from longhaul.core.session.decide import rejection
from longhaul.core.session.state import State
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import CommandReceived, CommandRejected
from longhaul_contracts.frames import CommandAck

# A command as it would be logged: one that is malformed is on its way to being rejected.
Proposal = CommandReceived | CommandRejected


@dataclass(frozen=True)
class Seen:
    """What is remembered under a command's id."""

    # Of this very body: its ack, or that it waits for its number.
    ack: CommandAck | None = None
    waiting: bool = False
    other_body: bool = False


@dataclass(frozen=True)
class Apply:
    proposal: Proposal


@dataclass(frozen=True)
class Wait:
    proposal: Proposal


def intake(state: State, proposal: Proposal, seen: Seen, early: int) -> Apply | Wait | CommandAck:
    """An ack comes back for a repeat, and for the refusals that are not remembered."""
    if seen.ack:
        return seen.ack
    number = proposal.command_seq
    if seen.other_body and not seen.waiting:
        proposal = _refused(proposal, Code.COMMAND_CONFLICT, "commandId: used for another body")
    if not state.binding and number is None:
        if isinstance(proposal, CommandReceived):
            proposal = _unknown_session(proposal)
        return ack_of(proposal)
    if not is_due(state, number):
        if early >= limits.EARLY_COMMANDS and not seen.waiting:
            return given_up(state, proposal)
        return Wait(proposal)
    if number is not None and number <= state.last_command_seq:
        proposal = _refused(proposal, Code.COMMAND_CONFLICT, "commandSeq: used by another command")
    return Apply(proposal)


def is_due(state: State, number: int | None) -> bool:
    return state.binding is not None and (number or 0) <= state.last_command_seq + 1


def given_up(state: State, proposal: Proposal) -> CommandAck:
    """The ack for an early command whose turn did not come."""
    if proposal.command_seq == 1:
        return ack_of(_unknown_session(proposal))
    missing = f"number {state.last_command_seq + 1}" if state.binding else "the bootstrap"
    detail = f"commandSeq: {missing} has not arrived; send it, then this again"
    return ack_of(_refused(proposal, Code.COMMAND_GAP, detail))


def ack_of(outcome: Proposal) -> CommandAck:
    rejected = outcome if isinstance(outcome, CommandRejected) else None
    return CommandAck(
        command_id=outcome.command_id,
        command_seq=outcome.command_seq,
        status="rejected" if rejected else "received",
        error_code=rejected.error_code if rejected else None,
        detail=rejected.detail if rejected else None,
    )


def _unknown_session(proposal: Proposal) -> CommandRejected:
    return _refused(proposal, Code.UNKNOWN_SESSION, "subject: no such session; bootstrap it first")


def _refused(proposal: Proposal, code: Code, detail: str) -> CommandRejected:
    return rejection(proposal.command_id, proposal.command_seq, Refusal(code, detail))
