"""Finds the checkpoint that a fork starts from, so that its binding can name it for good."""

from dataclasses import replace
from functools import partial

from longhaul.binder.reading import Binding, Bootstrapping
from longhaul.client.asking import patiently
from longhaul.log import reader
from longhaul.log.database import Database
from longhaul_contracts import events
from longhaul_contracts.bootstrap import ForkFrom
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey


async def with_origin(db: Database, tenant: str, frame: Bootstrapping) -> Bootstrapping:
    binding = frame.binding
    if not isinstance(binding, Binding) or binding.objection:
        return frame
    if not (fork := binding.bound.body.fork_from):
        return frame
    provider = binding.bound.body.agent.provider
    try:
        origin = await patiently(partial(_origin, db, tenant, fork, provider), None)
    except Refusal as refusal:
        objection = Refusal(Code.ADMISSION_REJECTED, f"body.forkFrom: {refusal.detail}")
        return replace(frame, binding=replace(binding, objection=objection))
    bound = binding.bound.model_copy(update={"origin": origin})
    return replace(frame, binding=replace(binding, bound=bound))


async def _origin(db: Database, tenant: str, fork: ForkFrom, provider: str) -> events.Origin | None:
    parent = await reader.find(db, SessionKey.of(tenant, fork.session_id))
    if fork.seq > parent.head:
        raise Refusal(Code.INVALID_COMMAND, f"That session's last event is {parent.head}.")
    find = partial(reader.nearest, db, parent.id)
    first = await find(1, events.SessionBound)
    assert first
    assert isinstance(first.payload, events.SessionBound)
    if first.payload.body.agent.provider != provider:
        raise Refusal(Code.INVALID_COMMAND, "A fork must have its parent's provider.")

    until = fork.seq
    boundary = await find(fork.seq, events.TurnStarted, events.TurnCompleted, backwards=True)
    if boundary and isinstance(boundary.payload, events.TurnStarted):
        end = await find(fork.seq, events.TurnCompleted)
        until = end.seq if end else parent.head
    saved = await find(until, events.CheckpointSaved, backwards=True)
    if not saved:  # The parent had not run yet, and may itself be a fork.
        return first.payload.origin
    assert isinstance(saved.payload, events.CheckpointSaved)
    checkpoint = saved.payload
    return events.Origin(
        session_id=fork.session_id,
        seq=saved.seq,
        manifest=checkpoint.manifest,
        folders=list(filter(None, [*(checkpoint.earlier_folders or ()), checkpoint.folder])),
    )
