"""`longhaul tenant add`, on a local stack that runs and on one that does not."""

import asyncio
import json
import re

import nats
import pytest

from longhaul import Client
from longhaul.stack.address import running_stack
from tests.e2e.machine import frames
from tests.installation import eventually


def printed(command):
    assert command.status == 0, command.err
    return json.loads(command.out)


async def answers_at_once(added):
    url, inbox = added["natsUrl"], added["inboxPrefix"]
    async with await nats.connect(url, inbox_prefix=inbox, allow_reconnect=False) as connection:
        reply = await connection.request(f"longhaul.{added['tenant']}.query.sessions", timeout=10)
    return json.loads(reply.data) == {"sessions": []}


@pytest.mark.slow
async def test_tenants_are_served_from_when_they_are_added_until_they_are_deleted(machine):
    ada = printed(machine.run("tenant", "add", "ada", "--json"))  # With no stack and no folder.
    assert (ada["tenant"], ada["inboxPrefix"]) == ("ada", "_INBOX_ada")
    before = machine.up().address["pids"]
    assert await answers_at_once(ada)

    refused = machine.run("sessions", env={"LONGHAUL_TENANT": "worker"})
    assert refused.status == 1
    assert "longhaul tenant add worker" in refused.err
    adding = [machine.start("tenant", "add", name, "--json") for name in ("worker", "b-2")]
    added = list(map(printed, adding))
    assert [await answers_at_once(each) for each in added] == [True, True]
    after = running_stack(machine.data).pids
    assert [name for name in before if before[name] != after[name]] == ["nats", "control"]

    again = machine.run("tenant", "add", "ada").out
    exported = dict(re.findall(r"export (\w+)=(\S+)", again))
    assert exported == {"LONGHAUL_NATS_URL": ada["natsUrl"], "LONGHAUL_TENANT": "ada"}

    local = {"LONGHAUL_TENANT": "b-2"}
    turn = machine.turn("hello", "--agent", "scripted", env=local)
    assert turn.status == 0, turn.err
    confined = {**local, "LONGHAUL_NATS_URL": added[1]["natsUrl"], "LONGHAUL_DATA": ""}
    log = frames(machine.run("events", machine.session, "--json", env=confined).out)
    assert "agent.turn.completed" in [each["body"]["type"] for each in log]
    async with Client(running_stack(machine.data).nats_url) as default:
        assert [each async for each in default.sessions()] == []

    connection = await nats.connect(ada["natsUrl"], allow_reconnect=False)
    (machine.data / "tenants" / "ada").unlink()
    await eventually(lambda: connection.is_closed)
    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        await asyncio.wait_for(answers_at_once(ada), 30)


def test_a_name_that_is_no_tenants_changes_nothing(machine):
    command = machine.run("tenant", "add", "../a.*")
    assert (command.status, machine.data.exists()) == (2, False)
    assert "lowercase letters" in command.err


def test_for_an_operators_nats_it_only_prints_permissions(machine):
    remote = {"LONGHAUL_NATS_URL": "nats://127.0.0.1:1", "LONGHAUL_DATA": ""}
    answer = printed(machine.run("tenant", "add", "ada", "--json", env=remote))
    assert "longhaul.ada.cmd.*" in answer["permissions"]["publish"]["allow"]
    assert answer.keys() == {
        "tenant",
        "inboxPrefix",
        "permissions",
        "workerPermissions",
        "accounts",
    }
    assert not list(machine.data.parent.rglob("tenants"))


@pytest.mark.slow
async def test_a_tenant_that_has_streams_takes_them_into_its_new_account(machine):
    async with await nats.connect(machine.up().address["natsUrl"]) as operator:
        await operator.jetstream().add_consumer("LONGHAUL_default_EVENT", durable_name="product")
    assert machine.turn("hello", "--agent", "scripted").status == 0
    added = printed(machine.run("tenant", "add", "default", "--json"))
    async with await nats.connect(added["natsUrl"]) as product:
        pulls = await product.jetstream().pull_subscribe_bind("product", "LONGHAUL_default_EVENT")
        assert json.loads((await pulls.fetch(1, 10))[0].data)["seq"] == 1
    assert machine.turn("again", "--agent", "scripted").status == 0
