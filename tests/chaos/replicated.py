"""The same services on clustered servers, and the faults that only those can have."""

import asyncio
import contextlib
from collections import Counter

from longhaul.transport import nats_tls
from tests.chaos import faults
from tests.chaos.certificates import Authority
from tests.chaos.cluster import Cluster
from tests.chaos.nats_cluster import run_nats
from tests.chaos.pgbouncer import run_pgbouncer
from tests.chaos.postgres_pair import run_postgres

LEADERS_KILLED = "NATS leaders killed and replaced"
PROMOTIONS = "standbys promoted"

_LEADERS = {
    "kill -9 NATS's leader": None,
    "kill -9 the commands' leader": "LONGHAUL_default_CMD",
    "kill -9 the binders' leader": "LONGHAUL_default_CMD/binder",
    "kill -9 the events' leader": "LONGHAUL_default_EVENT",
}
# Long enough for a sweep, and for clients to send again.
_EXPOSED_SECONDS = 3.5
KINDS = {
    **{kind: each for kind, each in faults.KINDS.items() if "NATS" not in kind},
    **dict.fromkeys(_LEADERS, (1, ("nats",), faults.AT_ONCE)),
    "promote the standby": (1.5, ("postgres",), faults.AT_ONCE),
    "promote a standby that is behind": (0.7, ("postgres",), faults.SHORT),
    "kill -9 the standby": (1, ("postgres",), faults.SHORT),
    "kill -9 PgBouncer": (1, ("pgbouncer",), faults.SHORT),
}


class Replicated(Cluster):
    kinds = KINDS

    def __init__(self, folder, nats, pair, pooler, certificate):
        settings = {"stream_replicas": 3, **certificate.nats_settings}
        super().__init__(folder, nats.url, nats.worker_url, pooler.url, settings)
        self.tls = nats_tls.context(*certificate)
        self.servers = {**nats.nodes, **pair.nodes, "pgbouncer": pooler.process}
        self._nats, self._pair = nats, pair
        self._leaders_killed = 0

    def postgres_url_of(self, control):
        """One control finds the primary by itself, and the others are behind PgBouncer."""
        return self._pair.url if control == faults.CONTROLS[0] else self.postgres_url

    async def process(self, name):
        if name == "nats":
            name = await self._nats.leader()
        return await super().process(self._pair.primary if name == "postgres" else name)

    async def failovers(self):
        promotions = await self._pair.timeline() - 1
        return Counter({LEADERS_KILLED: self._leaders_killed, PROMOTIONS: promotions})

    async def inflict(self, fault):
        kind, pair = fault.kind, self._pair
        if kind in _LEADERS:
            name = await self._nats.kill_leader(_LEADERS[kind])
            self._leaders_killed += 1
            await self._nats.nodes[name].start()
        elif kind == "kill -9 the standby":
            await pair.nodes[pair.standby].kill()
            await asyncio.sleep(fault.seconds)
            await pair.nodes[pair.standby].start()
        elif kind.startswith("promote"):
            if kind.endswith("behind"):
                await self._expose_unconfirmed(fault.seconds)
            await pair.promote()
            await pair.rebuild_standby()
        else:
            await faults.inflict(self, fault)

    async def _expose_unconfirmed(self, seconds):
        """Lets the services see commits that the standby lacks, and which its promotion loses."""
        await self._pair.nodes[self._pair.standby].kill()
        await asyncio.sleep(seconds)
        for _ in range(7):
            await self._pair.cancel_waits()
            await asyncio.sleep(_EXPOSED_SECONDS / 7)


@contextlib.asynccontextmanager
async def run_replicated(folder, controls, workers, mutation=None):
    """Only the servers have been started."""
    authority = Authority(folder / "certificates")
    async with (
        run_nats(folder, authority.issue("nats")) as nats,
        run_postgres(folder, authority.issue("postgres")) as pair,
        run_pgbouncer(pair) as pooler,
    ):
        cluster = Replicated(folder, nats, pair, pooler, authority.issue("client"))
        async with cluster.serving(controls, workers, mutation):
            yield cluster
