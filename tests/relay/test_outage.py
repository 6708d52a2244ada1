import os
import signal

import pytest

from tests.e2e.machine import Machine
from tests.product import bootstrap, command, prompt
from tests.relay.test_supervisor import Box, token


@pytest.mark.slow
async def test_a_connection_outlasts_a_crash_of_nats(tmp_path):
    with Machine(tmp_path) as machine:
        address = machine.up().address
        async with Box(address["natsUrl"]) as box:
            await box.start()
            shop = {"name": "shop", "version": 1, "data": {}}
            wire = await (await box.connect(token())).send(bootstrap(profile=shop))
            await wire.send(command("c1", prompt([{"say": "word", "times": 300}])))
            await wire.gets("agent.message.completed")
            os.kill(address["pids"]["nats"], signal.SIGKILL)
            await wire.send(command("c2", prompt([{"rpc": "x-shop.lookup", "body": {}}])))
            await wire.gets("command.ack", commandId="c2", status="received")
            await wire.gets("rpc.request")
            await wire.gets("supervisor.rpc.requested")
            assert wire.seqs == list(range(1, len(wire.seqs) + 1))
            assert len(wire.seqs) > 300
