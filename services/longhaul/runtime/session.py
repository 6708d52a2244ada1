"""One session on this worker, from its claim to its release: carries out the journal's orders."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from longhaul.bus.connection import Bus
from longhaul.extensions import Extension
from longhaul.runtime import faults
from longhaul.runtime.agent import AgentProcess
from longhaul.runtime.context.notices import Notices
from longhaul.runtime.errands import Errands
from longhaul.runtime.files import Files
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.network.audit import HostAudit
from longhaul.runtime.network.egress import Egress
from longhaul.runtime.product.hooks import Hooks, SessionContext
from longhaul.runtime.product.reverse_calls import Rpcs
from longhaul.runtime.product.tools import ProductTools
from longhaul.runtime.repositories import Repositories
from longhaul.runtime.secrets.credentials import Credentials
from longhaul.runtime.session_sandbox import SessionSandbox
from longhaul.runtime.turn import TurnRunner
from longhaul.runtime.watchdog import Presence
from longhaul.runtime.workspace import Workspace
from longhaul.runtime.workspace.disk import Disk
from longhaul.transport.nats_client import staying_cancelled
from longhaul.transport.payloads import LeasedPayloads
from longhaul_contracts import events, work
from longhaul_contracts.events import DetachReason


class WorkerSession:
    def __init__(
        self,
        bus: Bus,
        disk: Disk,
        payloads: LeasedPayloads,
        reporter: Reporter,
        extensions: list[Extension],
        between_turns: Callable[["WorkerSession"], None],
    ) -> None:
        self.reporter = reporter
        self.presence = Presence()
        self._bus = bus
        self._settings = bus.settings
        self._disk = disk
        self._payloads = payloads
        self._extensions = extensions
        self._between_turns = between_turns
        self._releasing = False
        self._workspace: Workspace | None = None
        self._process: AgentProcess | None = None
        self._runner: TurnRunner | None = None

    def leave(self, reason: DetachReason) -> None:
        """Gives the session up as soon as no tool call is running."""
        self.presence.leaving, self.presence.idle = reason, False
        self.reporter.poke()

    async def run(self) -> None:
        """Returns when the session is no longer this worker's, with its agent gone."""
        try:
            try:
                await self._beside_reporter(self._serve)
            except Exception as fault:
                if not self.reporter.has_left:
                    await self._give_up(fault)
                elif others := faults.beside_the_fence(fault):
                    faults.log(others, self.reporter, "Stopping the agent failed")
        except Exception as error:
            if not faults.is_fenced(error):
                raise
        finally:
            if self._workspace:
                await self._workspace.close(self._releasing)

    async def _beside_reporter(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """The job has a task of its own, so that a cancellation from within it is a fault too."""
        with staying_cancelled():
            async with asyncio.TaskGroup() as tasks:
                reporting = tasks.create_task(self.reporter.run())
                await asyncio.wait([working := tasks.create_task(job())])
                reporting.cancel()
        if working.cancelled():
            raise RuntimeError("The session's task was cancelled.")

    async def _give_up(self, fault: Exception) -> None:
        """For a fault that leaves the session unusable here. The next claim starts afresh."""
        reporter, process = self.reporter, self._process
        self.presence.idle = False
        failure = faults.failure(fault, reporter)
        await reporter.salvage()
        # A turn that had not yet been run here is not to blame, unless none can be.
        turn_id = self._runner.cut_short(failure) if self._runner else reporter.turn_id
        if process:
            with faults.logged(reporter, "Reporting the checkpoint failed"):
                await self._beside_reporter(partial(faults.save_files, process, reporter, turn_id))
        self._releasing = True
        await reporter.abandon(turn_id, failure)

    async def _serve(self) -> None:
        settings, reporter = self._settings, self.reporter
        # Orders come first: they fix its generation, so no fault here can fail a later one's turn.
        await reporter.until(bool)
        bound, _ = await reporter.event(1)
        assert isinstance(bound, events.SessionBound)
        body = bound.body
        # Whoever claims it next restores it, and logs what no checkpoint has.
        start_anew = partial(self.leave, "drain")
        workspace = Workspace(settings, self._disk, self._payloads, reporter, bound, start_anew)
        self._workspace = workspace
        rpcs = Rpcs(reporter, body)
        context = SessionContext(reporter, rpcs, workspace, body)
        hooks = Hooks(self._extensions, context, settings.hook_seconds, reporter.mask.text)
        notices, pool = Notices(), settings.known_pools[settings.pool]
        egress = Egress(
            pool,
            reporter.session.tenant,
            body.network,
            workspace.home,
            HostAudit(reporter, notices.add),
        )
        credentials = Credentials(reporter, rpcs, hooks, egress, workspace.data_key)
        files = Files(self._payloads, reporter, rpcs, workspace, settings)
        product = ProductTools(body, rpcs, hooks, files, workspace.sync)
        enclosing = SessionSandbox(settings, reporter, workspace, egress)
        process = AgentProcess(
            reporter, workspace, enclosing, rpcs, credentials, hooks, product, notices
        )
        self._process = process
        try:
            async with Repositories(
                body, workspace, reporter, rpcs, credentials, egress
            ) as repositories:
                errands = Errands(reporter, process, files, repositories, hooks)
                runner = TurnRunner(self._bus, reporter, process, errands, self.presence, body)
                self._runner = runner
                await self._obey(runner, process)
        finally:
            try:
                await process.close()
            finally:
                await enclosing.close()

    async def _obey(self, runner: TurnRunner, process: AgentProcess) -> None:
        reporter, presence = self.reporter, self.presence
        while True:
            turn = reporter.orders.turn
            if process.workspace.notice_vanished():
                presence.leaving = "drain"
            if turn and presence.leaving != "drain":
                presence.leaving = None
                if spent := await runner.run(turn):
                    await self._release(process, presence.leaving or "idle", turn, spent)
                else:
                    self._between_turns(self)
            elif reason := "stopped" if reporter.orders.stopping else presence.leaving:
                await self._release(process, reason, turn)
            else:
                await self._rest(process)

    async def _rest(self, process: AgentProcess) -> None:
        self.presence.idle = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.idle_seconds):
                while not ((orders := self.reporter.orders).turn or orders.stopping):
                    if self.presence.leaving:
                        break
                    await process.stop_tasks()
                    await self.reporter.newer_than(orders)
        self.presence.idle = False
        self.presence.leaving = self.presence.leaving or "idle"

    async def _release(
        self,
        process: AgentProcess,
        reason: DetachReason,
        turn: work.TurnOrders | None,
        spent: events.Spending | None = None,
    ) -> None:
        # A background command may have gone on writing, or a save that failed may work now.
        must_save = process.has_run and (process.agent or process.workspace.failure)
        await process.close()
        if (
            must_save
            and not process.workspace.notice_vanished()
            and (reports := await process.workspace.checkpoint_changes(None, is_last=True))
        ):
            self.reporter.add(*reports)
            await self.reporter.until(lambda _: not self.reporter.behind)
        self._releasing = True
        turn_id = turn.turn_id if turn else None
        await self.reporter.commit(work.Released(reason=reason, turn_id=turn_id, spent=spent))
        self._releasing = False  # The journal declined: a turn has started meanwhile.
