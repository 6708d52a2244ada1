import json

from longhaul_contracts import work
from tests.installation import eventually

HUNG_JOURNALS = 2
REQUESTS = 30


async def test_a_worker_keeps_its_lease_while_some_journals_hang(installation, product):
    await installation.start(lease_seconds=3)
    leases = []

    async def note(message):
        leases.append(json.loads(message.data)["lease"])

    await product.nats.subscribe(work.RENEW, cb=note)
    # NATS goes on giving a frozen process its share of the requests, for minutes.
    for _ in range(HUNG_JOURNALS):
        await product.nats.subscribe(work.RENEW, queue="journal")
    await eventually(lambda: len(leases) >= REQUESTS or len(set(leases)) > 1)
    assert len(set(leases)) == 1
