"""An installation with short ways to look at all that it has stored."""

import itertools
from pathlib import Path

import psycopg
from psycopg.sql import SQL, Identifier

from longhaul.cli.admin import verify
from longhaul.settings import Settings
from tests.installation import eventually

CONTROL = ("binder", "journal", "rpc", "payloads")


class Place:
    def __init__(self, installation, client, root):
        self.installation, self.client, self.root = installation, client, root
        self.store = Path(installation.settings["payload_store"])
        self._numbers, self._worker = itertools.count(1), None
        url = installation.settings["postgres_url"]
        self._db = psycopg.connect(url, autocommit=True, prepare_threshold=None)

    def settings(self, **more):
        return Settings(**{**self.installation.settings, **more})

    async def worker(self, **settings):
        """Stops the last one, and starts another with a disk of its own."""
        await self.rest()
        name = f"worker-{next(self._numbers)}"
        own = {"worker_name": name, "work_dir": self.root / name, "drain_seconds": 5, **settings}
        self._worker = await self.installation.start("runtime", **own)

    async def rest(self):
        if self._worker:
            await self._worker.stop()

    def sql(self, text, *values):
        cursor = self._db.execute(text, values or None)
        return cursor.fetchall() if cursor.description else None

    def close(self):
        self._db.close()

    def tables(self):
        """The rows of each table that has any."""
        names = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'longhaul'")
        query = SQL("SELECT t::text FROM {} t ORDER BY 1")
        found = {name: self.sql(query.format(Identifier("longhaul", name))) for (name,) in names}
        return {name: rows for name, rows in found.items() if rows}

    def payloads(self, token="*"):
        return {each.name for each in self.store.glob(f"*/{token}/*")}

    async def verified(self):
        return await verify.main(self.settings()) == 0

    async def age(self, session, interval="1 hour"):
        """As if it had slept for that long, as far as Postgres knows."""
        update = (
            "UPDATE longhaul.sessions SET updated_at = now() - %s::interval "
            "WHERE token = %s AND lease IS NULL AND published = head RETURNING true"
        )
        await eventually(lambda: self.sql(update, interval, session.id))

    async def free_ids(self):
        """As if JetStream's duplicate window had passed."""
        update = (
            "UPDATE longhaul.deletions SET quiet_at = now(), due_at = now() "
            "WHERE stage = 'erased' AND claim IS NULL"
        )
        stages = "SELECT DISTINCT stage FROM longhaul.deletions"
        await eventually(lambda: self.sql(update) or self.sql(stages) == [("freed",)])


async def erased(session, **options):
    await session.delete(**options)

    async def is_erased():
        return (found := await session.deletion()).erased and found

    return await eventually(is_erased)


async def frames(session):
    return [each.frame async for each in session.history()]
