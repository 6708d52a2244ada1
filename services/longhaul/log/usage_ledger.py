"""The projection of what each session has spent, by day, model and group."""

import hashlib
from typing import Any, NamedTuple

from longhaul.core.guards.budgets import day_of
from longhaul.core.session.state import State
from longhaul.core.session.tally import NOTHING, Tally
from longhaul.log.database import Database
from longhaul_contracts.events import Scope


class Heading(NamedTuple):
    day: str
    model: str
    group_hash: str


Entries = dict[Heading, Tally]


def note(entries: Entries, before: State, after: State) -> None:
    """Adds what one event has spent."""
    was, now = before.turn, after.turn
    if was and now and not before.adopting:
        more = None if was.spent is now.spent else now.spent - was.spent
    else:
        more = None if was is now else after.charged - before.charged
    if more:
        model = after.spending_model or after.model or ""
        heading = Heading(str(day_of(after.updated_ms)), model, group_hash(after))
        entries[heading] = entries[heading] + more if heading in entries else more


def group_hash(state: State) -> str:
    group = state.budget and state.budget.group
    return hashlib.sha256(group.id.encode()).hexdigest() if group else ""


def rows(session: int | None, tenant: str, entries: Entries) -> list[dict[str, Any]]:
    return [
        {"session": session, "tenant": tenant, **heading._asdict(), **vars(tally)}
        | {"usd": tally.usd or 0}
        for heading, tally in entries.items()
    ]


async def shared(db: Database, tenant: str, group: str, now_ms: int) -> dict[Scope, Tally]:
    values = {"tenant": tenant, "group": group, "day": str(day_of(now_ms))}
    return {
        scope: Tally(int(tokens), usd=float(usd), steps=int(steps), milliseconds=int(ms))
        for scope, tokens, usd, steps, ms in await db.run("ledger.shared", values)
    }


async def differs(db: Database, session: int, head: int, entries: Entries) -> bool:
    """Whether the stored rows are other than these, the entries of the events up to `head`."""
    found = await db.run("ledger.of_session", {"id": session, "head": head})
    if not found:
        return False
    stored = {
        Heading(*(row[name] for name in Heading._fields)): Tally(
            **{name: row[name] for name in vars(NOTHING)}
        )
        for row in found[0][0]
    }
    gaps = [entries.get(key, NOTHING) - stored.get(key, NOTHING) for key in {*entries, *stored}]
    return any(each or each.unpriced_tokens for each in gaps)
