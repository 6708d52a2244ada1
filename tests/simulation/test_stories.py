"""Faults that the simulation found, each cut down to a story."""

import json

from longhaul_contracts.errors import Code
from tests.core.story import answer, call, given, running
from tests.simulation.history import History
from tests.simulation.network import Network
from tests.simulation.service import Service


def test_a_denied_call_stays_denied_when_a_twin_has_used_up_its_denial():
    answers = answer("r1", "allow"), answer("r2", "deny")
    session = given(*running(), call("a"), call("b"), answers[1], call("twin"), answers[0])
    assert session.when(call("b")) == ["tool.started b", "tool.completed b denied"]
    assert session.when(call("a")) == ["tool.started a"]


def test_a_denial_is_used_up_by_one_twin():
    session = given(*running(), call("a"), answer("r1", "deny"), call("twin"))
    assert session.when(call("another")) == ["user-input.requested r2"]


class Calm:
    """The service with no faults and no workers, and a product that only listens."""

    def __init__(self):
        self.network = Network(0)
        self.network.faulty = False
        self.service = Service(self.network, History(self.network))
        self.service.product = self
        self.refusals = {}

    def on_ack(self, ack):
        self.refusals[ack.command_seq] = ack.error_code

    def commit_together(self, *frames):
        for frame in frames:
            self.service.on_frame(json.dumps(frame).encode())
        self.network.run_until(self.network.now_ms + 100)


def prompt(command_id, number, text):
    body = {"type": "agent.send-prompt", "mode": "queue", "prompt": text, "attachments": []}
    return {"kind": "command", "commandId": command_id, "commandSeq": number, "body": body}


def test_an_early_command_with_a_used_id_stays_refused_when_it_is_sent_again():
    calm = Calm()
    body = {"sessionId": "s", "agent": {"provider": "scripted"}}
    body["initialCommand"] = {"commandId": "open"}
    calm.commit_together({"kind": "session.bootstrap", "connectionGeneration": 1, "body": body})
    calm.commit_together(prompt("a", 1, "first"))
    calm.commit_together(prompt("a", 3, "another body"))
    calm.commit_together(prompt("b", 2, "closes the gap"), prompt("a", 3, "another body"))
    assert calm.refusals == {1: None, 2: None, 3: Code.COMMAND_CONFLICT}
