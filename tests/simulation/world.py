"""One seeded run: a stretch of faults, then calm until everything has come to rest."""

from unittest import mock

from longhaul_contracts import limits
from tests.simulation.history import Broken, History, require
from tests.simulation.network import Network
from tests.simulation.product import Product
from tests.simulation.service import Service
from tests.simulation.worker import Worker

_FAULTS_MS = 4000
_DEADLINE_MS = 60_000
_TRACE_LINES = 60
# Longer than the network can hold a message back.
_STRAGGLERS_MS = 1300
# Low enough for a short run to reach.
_LIMITS = {
    "QUEUED_PROMPTS": 5,
    "EARLY_COMMANDS": 4,
    "STEERS_PER_TURN": 2,
    "WORKERS_LOST_PER_TURN": 2,
    "OPEN_CALLS": 3,
    "STANDING_APPROVALS": 2,
}


class World:
    def __init__(self, seed):
        self.seed = seed
        self.network = Network(seed)
        self.history = History(self.network)
        self.service = Service(self.network, self.history)
        self.product = self.service.product = Product(self.network, self.service, self.history)
        for name in ("ann", "bob"):
            Worker(name, self.network, self.service, self.history)

    def run(self, whole_trace=False):
        try:
            with mock.patch.multiple(limits, **_LIMITS):
                self._play()
        except Exception as error:
            trace = "\n".join(self.network.trace[0 if whole_trace else -_TRACE_LINES :])
            raise Broken(
                f"Seed {self.seed} broke this: {error!r}\n{trace}\n"
                f"For all of it: SIMULATION_SEEDS={self.seed} pytest tests/simulation -k promises"
            ) from error
        return self

    def _play(self):
        network = self.network
        network.run_until(_FAULTS_MS)
        network.faulty = False
        network.note("world", "calms down")
        network.run_until(_FAULTS_MS + _STRAGGLERS_MS)
        while self._unfinished() and network.now_ms < _DEADLINE_MS:
            network.run_until(network.now_ms + 100)
        require(not self._unfinished(), f"everything comes to rest, but for {self._unfinished()}")
        settled = self.history.commands.keys() | self.history.refused_unbound
        require(settled == self.product.sent.keys(), "each command is logged")
        require(self.history.last_number == self.product.numbers, "each number is used")

    def _unfinished(self):
        history = self.history
        things = {
            "unacked": self.product.unacked,
            "early commands": self.service.row.early_commands,
            "prompts": history.prompts,
            "turn": history.turn,
            "requests": history.open_requests,
            "calls": history.open_calls,
            "tasks": history.tasks,
            "worker": history.attached,
        }
        return {name: value for name, value in things.items() if value}
