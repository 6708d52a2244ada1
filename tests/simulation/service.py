"""The binder and the journal: their real change functions, over one session's rows in memory."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from longhaul.binder import handlers, parse
from longhaul.binder.commands import _PROPOSAL
from longhaul.binder.config import BinderConfig
from longhaul.core.session.deduplication import Seen
from longhaul.core.session.state import State
from longhaul.encryption import Keyring
from longhaul.journal import workers
from longhaul.journal.scheduler import Claimable
from longhaul.log import snapshots
from longhaul.log.unit_of_work import UnitOfWork
from longhaul.settings import Pool
from longhaul_contracts import parsing, work
from longhaul_contracts.events import GuardsConfigured
from longhaul_contracts.frames import CommandAck
from longhaul_contracts.subjects import SessionKey

KEY = SessionKey("default", "s")
_RULES = BinderConfig({"default": Pool()}, Keyring([]))
_LEASE_MS = 700
_GAP = timedelta(seconds=1)
_START = datetime(2030, 1, 1, tzinfo=UTC)


class Service:
    def __init__(self, network, history):
        self.network = network
        self.history = history
        self.product = None
        self.row = UnitOfWork(KEY, State())
        self.snapshot = None
        self._commands = {}
        self._changes = []
        self._expiries = {}
        # Each lease that has ended, and whether it is excused.
        self._ended = {}
        self._inboxes = {}
        network.every(200, self._expire)
        network.every(400, self._give_up)

    def on_frame(self, data):
        read = parse.read(KEY, data, parsing.load(data), self._now(), {}, _RULES)
        if isinstance(read, parse.Bootstrapping):
            self._change(partial(handlers.bootstrap, frame=read), self._answer, read.command_key)
        else:
            self._change(partial(handlers.command, incoming=read), self._answer, read.key)

    def on_batch(self, data, reply):
        batch, reported = work.decode_batch(data)
        label = f"{batch.lease} generation {batch.generation} batch {batch.number}"

        def record(unit):
            generation, last = unit.state.generation, unit.batch
            orders = workers._record(batch, reported, None, None, unit)
            if reported and batch.generation != generation:
                self.network.note("journal", "gets a stale batch", label)
            elif reported and batch.number <= last:
                self.network.note("journal", "gets a batch again", label)
            return orders

        self._change(record, lambda orders: self.network.send(f"orders, {label}", reply, orders))

    def on_renew(self, lease, inbox, reply):
        if alive := lease not in self._ended:
            self._expiries[lease], self._inboxes[lease] = self.network.now_ms + _LEASE_MS, inbox
        head = self.row.state.head if self.row.lease == lease else None
        self.network.send(f"renewal of {lease}", reply, lease, alive, head)

    def on_claim(self, lease, worker):
        # The real query's `wants_worker` may be stale, so here the core alone has to refuse.
        if lease in self._expiries:
            attach = partial(
                workers._attach,
                lease,
                Claimable("default", "s", worker, "host", "default", None),
                GuardsConfigured(),
            )
            self._change(attach, self._claimed)

    def _claimed(self, held):
        if held:
            self._tell_worker()

    def _tell_worker(self):
        if lease := self.row.lease:
            self.network.send(f"news for {lease}", self._inboxes[lease], lease, self.row.state.head)

    def _expire(self):
        for lease, at_ms in list(self._expiries.items()):
            if at_ms < self.network.now_ms:
                self.network.note("journal", "expires", lease)
                del self._expiries[lease]
                self._ended[lease] = self.network.chance(0.2)
        if (lease := self.row.lease) in self._ended:
            self._change(partial(workers._lose, lease, self._ended[lease]), lambda _: None)

    def _answer(self, result):
        for answer in result.answers:
            if isinstance(answer, CommandAck):
                self.history.acked(answer)
                self.network.send(f"ack of {answer.command_id}", self.product.on_ack, answer)
        early = self._early()
        if result.next_number and early and early[0][1].number <= result.next_number:
            self._revisit(*early[0], overdue=False)

    def _give_up(self):
        for key, row in self._early():
            if row.arrived_at <= self._now() - _GAP:
                self._revisit(key, row, overdue=True)

    def _early(self):
        waiting = (each for each in self._commands.items() if each[1].waiting)
        return sorted(waiting, key=lambda each: (each[1].number, each[1].arrived_at))

    def _revisit(self, key, row, overdue):
        self.network.note("binder", "revisits an early command", row.number)
        incoming = parse.Incoming(key, _PROPOSAL.validate_json(row.waiting), row.arrived_at)
        make = partial(handlers.early_command, incoming=incoming, overdue=overdue)
        self._change(make, self._answer, key)

    def _change(self, make, then, command=None):
        if not self._changes:
            self.network.after(self.network.random.randint(1, 10), self._commit)
        self._changes.append((make, then, command))

    def _commit(self):
        """A group commit, which starts from the stored bytes as the real one does."""
        network, batch, self._changes = self.network, self._changes, []
        state = snapshots.decode(self.snapshot, self.row.state.head)
        unit = replace(self.row, state=state, records=[], commands={}, news_for_worker=False)
        results = []
        for make, _, command in batch:
            # Replicas' clocks disagree.
            unit.now_ms = int(self._now().timestamp() * 1000) + network.random.randint(-30, 30)
            unit.loaded = self._seen(command) if command else Seen()
            results.append(make(unit))
        if network.fault("service", "crashes before a commit", 0.2):
            return
        self.row = unit
        for key, row in unit.commands.items():
            self._commands[key] = row
            if not (row.ack or row.waiting):
                del self._commands[key]
        if unit.records:
            self.snapshot = snapshots.encode(unit.state)
            self.history.committed([each.frame for each in unit.records], self.snapshot)
        if network.fault("service", "crashes after a commit", 0.5):
            return
        for (_, then, _), result in zip(batch, results, strict=True):
            then(result)
        if unit.news_for_worker:
            self._tell_worker()

    def _seen(self, key):
        other_body = any(each.id_hash == key.id_hash and each != key for each in self._commands)
        if row := self._commands.get(key):
            ack = CommandAck.model_validate_json(row.ack) if row.ack else None
            return Seen(ack, row.waiting is not None, other_body)
        return Seen(other_body=other_body)

    def _now(self):
        return _START + timedelta(milliseconds=self.network.now_ms)
