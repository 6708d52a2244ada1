"""Claims sessions while it has free slots, and runs each for as long as its lease holds."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from nats.aio.msg import Msg

from longhaul import background
from longhaul.bus.connection import Bus
from longhaul.bus.threaded import ThreadedBus
from longhaul.exception_groups import first_cause
from longhaul.extensions import Extension, loader
from longhaul.extensions.agents import AgentError
from longhaul.httpd import allow_open_files
from longhaul.runtime import sandboxes, turn_failures
from longhaul.runtime.dedicated import Dedication, Stopped
from longhaul.runtime.journal_client import JournalClient
from longhaul.runtime.lease import Lease, LeaseEnded
from longhaul.runtime.management.jobs import Jobs
from longhaul.runtime.reports.sender import ReportSender
from longhaul.runtime.secrets.sign_ins import SignIns
from longhaul.runtime.session import WorkerSession
from longhaul.runtime.system import timeouts
from longhaul.runtime.workspace import disk
from longhaul.settings import BadSettings
from longhaul.transport.payloads import LeasedPayloads
from longhaul.transport.request_reply import ask
from longhaul_contracts import work
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

_POLL_SECONDS = 1
# A full worker holds back this long, so that one with a free slot claims first.
_FULL_DELAY_SECONDS = 0.05
# Beyond drain_seconds, for the last checkpoints.
_HANDOVER_SECONDS = 20
_GOODBYE_SECONDS = 2
_DRAIN_POLL_SECONDS = 0.2
_TIDY_SECONDS = 2
# Most are an agent's connections through the proxy.
_OPEN_FILES_PER_SLOT = 4096

_logger = logging.getLogger(__name__)


async def run(
    bus: Bus,
    renewing: ThreadedBus,
    dedication: Dedication | None,
    stop: asyncio.Event,
    on_ready: Callable[[], None],
) -> None:
    """Works under one lease after another, until `stop` is set."""
    settings = bus.settings
    if settings.pool not in settings.known_pools:
        raise BadSettings(f"pool is {settings.pool}, which is not among the configured pools.")
    pool, extensions, previous = settings.known_pools[settings.pool], loader.load(settings), None
    try:
        await asyncio.to_thread(sandboxes.check, pool)
    except AgentError as error:
        raise BadSettings(f"pools.{settings.pool}.sandbox: {error}") from None
    freezes = await asyncio.to_thread(sandboxes.freezes, pool.sandbox)
    if (confinement := await asyncio.to_thread(sandboxes.in_force, pool)) == "none":
        _logger.warning(
            "This worker cannot confine agents, and fails turns. Run `longhaul doctor`."
        )
    allow_open_files(_OPEN_FILES_PER_SLOT * settings.slots)
    async with (
        disk.claim(Path(settings.required("work_dir")), settings.kept_workspaces) as own,
        bus.listening(work.ERASED, own.hear_erased),
    ):
        while not stop.is_set():
            lease = Lease(renewing, own.id, confinement, freezes)
            worker = _LeasedWorker(bus, lease, own, extensions, dedication)
            try:
                await worker.run(stop, on_ready, previous)
            except* Stopped:
                await lease.end(_GOODBYE_SECONDS)
                raise
            except* LeaseEnded as ended:
                _logger.warning("The lease ended, and its agents with it. %s", first_cause(ended))
            previous = lease
    if previous:
        await previous.end(_GOODBYE_SECONDS)


class _LeasedWorker:
    """Everything that a worker does under one lease."""

    def __init__(
        self,
        bus: Bus,
        lease: Lease,
        own: disk.Disk,
        extensions: list[Extension],
        dedication: Dedication | None,
    ) -> None:
        self._dedication = dedication
        self._extensions = extensions
        self._disk = own
        self._bus = bus
        self._lease = lease
        self._payloads = LeasedPayloads(bus.nats, lease.id)
        self._sessions: dict[SessionKey, WorkerSession] = {}
        self._look_for_work = asyncio.Event()
        self._claimed_again: set[SessionKey] = set()
        self._draining = False
        # What the journal last said of the tenants' shares.
        self._held_back: dict[str, int] = {}
        self._crowding: str | None = None
        self._tidy_at = 0.0
        self._tasks = asyncio.TaskGroup()
        self._running: set[asyncio.Task[None]] = set()
        self._sender = ReportSender(bus.nats, self._tasks)
        self._sign_ins = SignIns(bus, lease)
        self._jobs = Jobs(bus, lease, own, self._sign_ins, self._tasks)

    async def run(
        self, stop: asyncio.Event, on_ready: Callable[[], None], previous: Lease | None
    ) -> None:
        async with self._tasks:
            working = self._tasks.create_task(self._work(on_ready, previous))
            await stop.wait()
            await self._drain()
            if self._lease.lapsed:
                self._kill_agents()
            for task in (working, *self._running):
                task.cancel()
            self._jobs.cancel()

    async def _work(self, on_ready: Callable[[], None], previous: Lease | None) -> None:
        if previous:
            await previous.end(None)
        await self._lease.take()
        hints = {
            work.wake_subject(self._bus.settings.pool): self._on_wake,
            work.inbox_subject(self._lease.id): self._on_news,
            work.jobs_subject(self._lease.id): self._jobs.hear,
        }
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            for subject, handler in hints.items():
                await stack.enter_async_context(self._bus.listening(subject, handler))
            tasks.create_task(self._keep_lease())
            on_ready()
            await self._claim_forever()

    async def _keep_lease(self) -> None:
        try:
            await self._lease.keep(self._extend, self._renewed)
        except LeaseEnded:
            self._kill_agents()
            raise

    def _kill_agents(self) -> None:
        """At once, since a frozen one cannot be asked to stop."""
        self._lease.deadline.end()
        for served in self._sessions.values():
            served.journal.fence.deadline.end()

    async def _on_wake(self, _: Msg) -> None:
        self._look_for_work.set()

    async def _on_news(self, message: Msg) -> None:
        held = work.Held.model_validate_json(message.data, extra="ignore")
        if served := self._sessions.get(held.session):
            served.journal.hear(held)

    async def _claim_forever(self) -> None:
        while True:
            self._look_for_work.clear()
            try:
                await self._claim()
            except Refusal as refusal:
                if self._dedication and refusal.code == Code.SUPERVISOR_MULTIPLE_BINDINGS:
                    raise self._dedication.second_session() from None
            await background.wait_for(self._look_for_work, _POLL_SECONDS)

    async def _claim(self) -> None:
        if self._draining or self._lease.lapsed:
            return
        if (room := self._bus.settings.slots - len(self._sessions)) <= 0:
            await asyncio.sleep(_FULL_DELAY_SECONDS)
            room += sum(each.slot.is_idle for each in self._sessions.values())
        only = self._dedication.session if self._dedication else None
        claim = work.Claim(lease=self._lease.id, slots=max(room, 0), only=only, kept=self._kept())
        claimed = await ask(self._bus.nats, work.CLAIM, claim, work.Claimed)
        # One that is still winding down here is taken up again when it has.
        self._claimed_again |= {each.session for each in claimed.held} & set(self._sessions)
        self._hold(claimed.held)
        if claimed.fates:
            self._tasks.create_task(self._tidy(claimed.fates))
        if claimed.held:
            self._look_for_work.set()
        self._held_back, self._crowding = claimed.held_back or {}, claimed.crowding
        for tenant, waiting in self._held_back.items():
            own = [each for key, each in self._sessions.items() if key.tenant == tenant]
            wanted = waiting - sum(bool(each.slot.leaving) for each in own)
            for served in [each for each in own if each.slot.is_idle][: max(wanted, 0)]:
                served.leave("idle")

    def _kept(self) -> list[SessionKey] | None:
        """Now and then, the sessions to ask after."""
        if time.monotonic() < self._tidy_at:
            return None
        self._tidy_at, kept = time.monotonic() + _TIDY_SECONDS, self._disk.sessions
        return random.sample(kept, min(len(kept), work.KEPT_PER_CLAIM)) or None

    async def _tidy(self, fates: dict[str, list[SessionKey]]) -> None:
        def still_away(fate: str) -> Iterator[SessionKey]:
            return (each for each in fates.get(fate, ()) if each not in self._sessions)

        try:
            await self._disk.tidy(*map(still_away, ("deleted", "superseded", "stopped")))
        except OSError as error:
            _logger.warning("Files of sessions that have left cannot be removed: %s", error)

    def _between_turns(self, served: WorkerSession) -> None:
        tenant, has_more = served.journal.session.tenant, served.journal.orders.latest.turn
        if has_more and tenant == self._crowding:
            self._crowding = None
            served.leave("drain")
        elif not has_more and (
            tenant in self._held_back or len(self._sessions) >= self._bus.settings.slots
        ):
            self._look_for_work.set()  # Another session may be waiting for this one's place.

    def _extend(self, held: list[work.Held]) -> None:
        for each in held:
            if served := self._sessions.get(each.session):
                served.journal.fence.extend()

    def _renewed(self, held: list[work.Held]) -> None:
        listed = {each.session for each in held}
        for session, served in self._sessions.items():
            late_seconds = served.journal.fence.deadline.late_seconds
            if session in listed and late_seconds > self._lease.patience_seconds:
                raise LeaseEnded("The journal did not answer a frozen session in time.")
            # One that is not listed has moved or been deleted, and learns so by asking.
            if late_seconds or session not in listed:
                served.journal.orders.ask()
        self._hold(held)

    def _hold(self, held: list[work.Held]) -> None:
        """Takes up what the lease holds. A renewal thus heals a lost claim or a lost hint."""
        for each in held:
            if served := self._sessions.get(each.session):
                served.journal.hear(each)
            else:
                self._take_up(each.session)

    def _take_up(self, session: SessionKey) -> None:
        if len(self._sessions) >= self._bus.settings.slots:
            idle = (other for other in self._sessions.values() if other.slot.is_idle)
            if oldest := next(idle, None):
                oldest.leave("idle")
        journal = JournalClient(self._payloads, self._sender, self._lease, session)
        served = WorkerSession(
            self._bus.settings,
            self._disk,
            journal,
            self._sign_ins,
            self._extensions,
            self._between_turns,
        )
        self._sessions[session] = served
        if self._draining:
            served.leave("drain")
        task = self._tasks.create_task(self._attend(served))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _attend(self, served: WorkerSession) -> None:
        session = served.journal.session
        timeouts.current.set(served.journal.fence.deadline)
        if self._dedication:
            await self._dedication.bind(session)
        try:
            await served.run()
        except Exception as error:  # If the session is still ours, a renewal takes it up again.
            turn_failures.log(error, served.journal, "Letting go failed")
        finally:
            del self._sessions[session]
        self._look_for_work.set()
        if session in self._claimed_again and not self._lease.lapsed:
            self._claimed_again.remove(session)
            self._take_up(session)

    async def _drain(self) -> None:
        self._draining = True
        self._lease.drain()
        for served in self._sessions.values():
            served.leave("drain")
        end = time.monotonic() + self._bus.settings.drain_seconds + _HANDOVER_SECONDS
        while self._running and time.monotonic() < end and self._is_worth_waiting():
            await asyncio.wait(self._running, timeout=_DRAIN_POLL_SECONDS)
        if not self._lease.lapsed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(end - time.monotonic()):
                    await self._jobs.finish_renewals()

    def _is_worth_waiting(self) -> bool:
        """With the lease lapsed, only a call that is running would be lost by leaving at once."""
        feeds = (each.journal.orders for each in self._sessions.values())
        return not self._lease.lapsed or any(each.has_running_calls for each in feeds)
