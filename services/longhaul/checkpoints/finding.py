"""Finds a session's checkpoints in its log."""

from longhaul.client import Session
from longhaul_contracts import events
from longhaul_contracts.model import Stored


async def manifests(session: Session, at: int | None) -> tuple[Stored | None, Stored | None]:
    """Of the session's first checkpoint, and of its last as of the turn that holds the seq `at`."""
    usable: list[tuple[int, Stored | None]] = []
    in_turn = False
    async for event in session.history():
        if at is not None and event.seq > at and not in_turn:
            break
        match event.payload:
            case events.CheckpointSaved(manifest=manifest):
                usable.append((event.seq, manifest))
            case events.CheckpointSkipped(seq=seq) if usable and seq == usable[-1][0]:
                usable.pop()
            case events.TurnStarted() | events.TurnCompleted():
                in_turn = isinstance(event.payload, events.TurnStarted)
    return (usable[0][1], usable[-1][1]) if usable else (None, None)
