import psycopg

from longhaul_contracts import events, limits
from tests.runtime.sessions import ALLOW, play

# Below a batch's size; above it; too big for a message; and several messages' worth.
SIZES = [100, 70 * limits.KIB, 600 * limits.KIB, 3 * limits.MIB]


async def test_a_result_of_any_size_commits_with_its_checkpoint(client, postgres_url):
    session = await client.open(agent="scripted", policy=ALLOW)
    steps = [{"shell": f"touch {size}; head -c {size} /dev/zero | tr '\\0' x"} for size in SIZES]
    assert (await (await play(session, *steps)).result()).status == "completed"

    log = {each.seq: each async for each in session.history()}
    with psycopg.connect(postgres_url) as db:
        transactions = dict(db.execute("SELECT seq, xmin::text FROM longhaul.events"))
    results = [each for each in log.values() if isinstance(each.payload, events.ToolCompleted)]
    assert [len((await session.whole(each)).output) for each in results] == SIZES
    for result in results:
        together = [log[seq] for seq in log if transactions[seq] == transactions[result.seq]]
        after = [each.type for each in together if each.seq > result.seq]
        assert events.CheckpointSaved.type in after
