import asyncio

import psycopg

from tests.installation import eventually
from tests.product import bootstrap, command, payloads, prompt


async def received(product):
    return [
        each["commandId"] for each in payloads(await product.log(), "supervisor.command.received")
    ]


async def test_a_command_sent_100_times_to_two_binders_across_a_restart_takes_effect_once(
    installation, product
):
    await installation.start("journal")
    binders = [await installation.start("binder") for _ in range(2)]
    await product.bind()
    frame = command("c1")
    await asyncio.gather(*(product.publish(frame) for _ in range(40)))
    acks = [await product.answer() for _ in range(40)]
    for binder in binders:
        await binder.stop()
    await asyncio.gather(*(product.publish(frame) for _ in range(30)))
    await asyncio.gather(installation.start("binder"), installation.start("binder"))
    await asyncio.gather(*(product.publish(frame) for _ in range(30)))
    acks += [await product.answer() for _ in range(60)]
    assert acks == [{"kind": "command.ack", "commandId": "c1", "status": "received"}] * 100
    assert await received(product) == ["c1"]


async def test_commands_sent_in_reverse_apply_in_order_even_ahead_of_their_bootstrap(
    installation, product
):
    await installation.start("binder", "journal")
    await installation.start("binder")
    for number in range(150, 0, -1):
        await product.publish(command(f"c{number}", seq=number))
    await product.publish(bootstrap())
    acks = [await product.answer() for _ in range(151)]
    assert {each.get("status") for each in acks} == {"received", None}
    assert await received(product) == [f"c{number}" for number in range(1, 151)]


async def test_no_ack_comes_before_the_commit(installation, product, postgres_url):
    await installation.start("binder", "journal")
    await product.bind()
    async with await psycopg.AsyncConnection.connect(postgres_url) as db:
        await db.execute("LOCK longhaul.events IN EXCLUSIVE MODE")
        await product.publish(command("c1"))

        async def blocked():
            return await (await db.execute("SELECT FROM pg_locks WHERE NOT granted")).fetchall()

        await eventually(blocked)
        await product.nats.flush()
        assert product.answers["s"].empty()
        stream = await product.nats.jetstream().stream_info("LONGHAUL_default_EVENT")
        assert stream.state.messages == 1
    assert (await product.answer())["status"] == "received"


async def test_a_rejected_command_uses_up_its_number_and_keeps_its_ack(installation, product):
    await installation.start("binder", "journal")
    await product.bind()
    broken = command("c1", {"type": "agent.fly"}, seq=1)
    ack = await product.send(broken)
    assert (ack["errorCode"], ack["commandSeq"]) == ("longhaul.invalid-command", 1)
    assert (await product.send(command("c2", seq=2)))["status"] == "received"
    assert await product.send(broken) == ack
    assert len(payloads(await product.log(), "supervisor.command.rejected")) == 1


async def test_an_id_or_number_reused_for_another_body_conflicts(installation, product):
    await installation.start("binder", "journal")
    await product.bind()
    first = await product.send(command("c1", seq=1))
    for frame in command("c1", prompt("other"), seq=2), command("c2", prompt("other"), seq=1):
        assert (await product.send(frame))["errorCode"] == "longhaul.command-conflict"
    assert await product.send(command("c1", seq=1)) == first
    assert (await product.send(command("c3", seq=3)))["status"] == "received"
    assert await received(product) == ["c1", "c3"]


async def test_an_unnumbered_command_does_not_wait_for_a_gap(installation, product):
    await installation.start("binder", "journal")
    await product.bind()
    await product.publish(command("early", seq=2))
    assert (await product.send(command("now")))["commandId"] == "now"


async def test_unknown_session_and_command_gap_are_not_remembered(installation, product):
    await installation.start("binder", "journal", command_gap_seconds=0.1)
    assert (await product.send(command("c0")))["errorCode"] == "longhaul.unknown-session"
    assert (await product.send(command("c1", seq=1)))["errorCode"] == "longhaul.unknown-session"
    await product.bind()
    gap = await product.send(command("c2", seq=2))
    assert (gap["errorCode"], gap["detail"][:20]) == (
        "longhaul.command-gap",
        "commandSeq: number 1",
    )
    for frame in command("c0"), command("c1", seq=1), command("c2", seq=2):
        assert (await product.send(frame))["status"] == "received"
