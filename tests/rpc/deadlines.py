"""Lets a test choose when a reverse call's deadline passes, so that it need not race a clock."""

import time

import psycopg

from tests.installation import eventually


async def pass_deadlines(postgres_url):
    """Moves each open call's deadline to the present, and returns once that has passed."""
    deadline_ms = time.time_ns() // 1_000_000 + 1
    async with await psycopg.AsyncConnection.connect(postgres_url) as db:
        moved = await db.execute(
            "UPDATE longhaul.rpcs SET deadline_at_ms = %s WHERE status IS NULL", [deadline_ms]
        )
        assert moved.rowcount
    await eventually(lambda: time.time() * 1000 > deadline_ms + 1)
