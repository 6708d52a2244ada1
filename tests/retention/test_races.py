"""Forks that are made while their checkpoint is being freed."""

import asyncio
import contextlib

import psycopg
import pytest

from longhaul import Refusal
from tests.archive.places import erased
from tests.installation import eventually
from tests.retention.test_freeing import is_tidy, stored, sweep
from tests.retention.test_sessions import manifests
from tests.runtime.sessions import ALLOW, shell

WAITING = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND wait_event_type = 'Lock' AND query ILIKE %s"
)


@pytest.mark.slow
async def test_a_fork_that_races_the_freeing_of_its_checkpoint_is_whole_or_refused(here):
    parent, turns = await here.client.open("s", agent="scripted", policy=ALLOW), []
    for _ in range(4):
        said = await shell(parent, "mkdir -p d; head -c 999 /dev/urandom > d/f; cksum d/f")
        turns.append(((await parent.summary()).head, (await manifests(parent))[-1], said))
    await here.rest()
    forks, before = {}, len(stored(here))

    async def fork(turn):
        with contextlib.suppress(Refusal):
            session = await here.client.fork("s", at=turns[turn][0])
            forks[session] = turns[turn][2]
            return session

    async def free(turn):
        here.sql(
            "UPDATE longhaul.holds SET root = NULL WHERE holder = 's' AND name = %s", turns[turn][1]
        )
        await sweep(here)

    @contextlib.contextmanager
    def holding(lock):
        with psycopg.connect(here.settings().postgres_url) as db:
            db.execute(lock)
            yield

    async def held_up(step, query):
        task = asyncio.create_task(step)
        await eventually(lambda: here.sql(WAITING, f"%{query}%") != [(0,)])
        return task

    # Both are under way, and meet at the tenant's lock: first the one, and then the other.
    with holding("SELECT longhaul.lock_chunks('default')"):
        steps = await held_up(free(0), "free_chunks"), await held_up(fork(0), "hold_for_fork")
    assert await asyncio.gather(*steps) == [None, None]
    assert len(stored(here)) < before
    with holding("SELECT longhaul.lock_chunks('default')"):
        steps = await held_up(fork(1), "hold_for_fork"), await held_up(free(1), "free_chunks")
    assert (await asyncio.gather(*steps))[0]

    # A whole sweep comes between the fork's hold and its binding.
    with holding("LOCK longhaul.events IN SHARE MODE"):
        binding = asyncio.create_task(fork(2))
        pending = "SELECT FROM longhaul.holds WHERE is_pending AND name = %s"
        await eventually(lambda: here.sql(f"SELECT EXISTS ({pending})", turns[2][1]) == [(True,)])
        await free(2)
        assert not binding.done()
    assert await binding

    # In whatever order they come.
    several = [asyncio.create_task(fork(3)) for _ in range(4)]
    await asyncio.wait(several, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(*several, fork(3), erased(parent), sweep(here))

    await sweep(here)
    await eventually(lambda: is_tidy(here))
    assert await here.verified()
    await here.worker()
    assert len(set(forks.values())) == 3
    assert await asyncio.gather(*(shell(each, "cksum d/f") for each in forks)) == [*forks.values()]
