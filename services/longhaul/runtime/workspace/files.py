"""A session's files on this worker, from its arrival to its leaving: placed, set up and saved."""

import asyncio
import contextlib
import errno
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from longhaul import checkpoints
from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime.context.handoff_state import HandoffState
from longhaul.runtime.journal_client import Reporter
from longhaul.runtime.reports import sanitize
from longhaul.runtime.workspace import folders, lost_files, restorer
from longhaul.runtime.workspace.disk import Disk, workspace_of
from longhaul.runtime.workspace.disk_record import Stay
from longhaul.runtime.workspace.environments import Environments
from longhaul.runtime.workspace.masked_home import MaskedHome
from longhaul.runtime.workspace.restorer import Arrival, Checkpoint, Restoring
from longhaul.runtime.workspace.saver import Saver
from longhaul.settings import Settings
from longhaul.transport.ancestors import InheritedPayloads
from longhaul.transport.payloads import Payloads, SessionPayloads
from longhaul_contracts.bootstrap import Repository
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.events import (
    CheckpointSaved,
    CheckpointSkipped,
    SessionBound,
)
from longhaul_contracts.subjects import SessionKey

Clone = Callable[[Sandbox], Awaitable[None]]
# What a save has for the log. They go in one commit.
Reports = list[CheckpointSaved | CheckpointSkipped]

_EARLIER_FOLDERS = 7
_VANISHED = "The session's workspace or home was removed from the worker's disk."


class Workspace:
    def __init__(
        self,
        settings: Settings,
        disk: Disk,
        payloads: Payloads,
        reporter: Reporter,
        bound: SessionBound,
        on_vanished: Callable[[], None],
    ) -> None:
        self._on_vanished = on_vanished
        self._settings = settings
        self._disk = disk
        self._payloads = payloads
        self._reporter = reporter
        self.bound = bound
        # Set while one is open.
        self.sandbox: Sandbox | None = None
        self._session = reporter.session
        self._repositories = bound.body.repositories or []
        self._given_cwd = bound.body.agent.cwd or next((r.root for r in self._repositories), ".")
        self._in_place = folders.is_users(self._given_cwd)
        # For what the worker keeps of the session, which the agent is not given.
        self.private = disk.folder(self._session)
        self.home = disk.placed(self._session, "home")
        # The session's own folder. Only a session that works in one of the user's is not in it.
        self.own = self.cwd = disk.placed(self._session)
        self.briefing = HandoffState(reporter, bound, self.home)
        self.bound_at = ""
        self.mirrors = disk.mirrors

        # What an earlier stay left on this disk.
        self._left = disk.reclaim(self._session)
        # These are set once the files are here.
        self._stay: Stay | None = None
        self._store: checkpoints.Checkpoints | None = None
        self._saver: Saver
        self._arrival = Arrival()
        # The repositories whose `setup` has yet to succeed.
        self._to_set_up: list[Repository] | None = None
        self._is_set_up = False
        # Whether the last checkpoint has everything, and what the log says of it.
        self.is_saved = True
        self._logged: CheckpointSaved | None = None
        # Why the last save failed, if it did.
        self.failure: str | None = None
        self._is_between_turns = self._has_vanished = False

    @property
    def restored(self) -> Checkpoint | None:
        """The checkpoint that the conversation came from."""
        return self._arrival.checkpoint

    @property
    def has_moved(self) -> bool:
        """Whether the restored conversation takes the working folder to be somewhere else."""
        return self._folders()[-1:] not in ([], [self._here])

    @property
    def earlier_folders(self) -> list[str]:
        """Where the conversation has worked before. The first may be a folder of the user's."""
        earlier = [each for each in dict.fromkeys(self._folders()) if each != self._here]
        return earlier[:1] + earlier[1:][-_EARLIER_FOLDERS:]

    @property
    def is_restored(self) -> bool:
        """Whether the files are from a checkpoint, the session's own or its parent's."""
        return self._arrival.has_files

    @property
    def is_pristine(self) -> bool:
        """Whether the folders are the session's own, and no agent has ever had them."""
        return not (self.is_restored or self.restored or self._in_place or self._is_set_up)

    @property
    def restored_from(self) -> list[Path]:
        """Where a fork's or a moved session's files have been, if they have just come here."""
        places = [workspace_of(Path(each)) for each in self._arrival.folders]
        has_moved = (self.bound.origin and not self._left) or places[-1:] != [self.own]
        return places if has_moved and not self._in_place else []

    @property
    def lacks_inputs(self) -> bool:
        """Whether files that the session was sent earlier may have been left behind."""
        is_lacking = self._arrival.is_partial or (self._in_place and not self._left)
        return is_lacking and self._reporter.orders.generation > 1

    @property
    def files_id(self) -> bytes | None:
        return self._store.files_id if self._store else None

    def notice_vanished(self) -> bool:
        """Once a folder is seen to be gone, nothing more is saved, and the session must leave.

        In a turn the agent may make one anew. Between turns, a new one is a stray write's.
        """
        if not self._has_vanished and self._disk.has_vanished(
            self._session, may_be_new=not self._is_between_turns
        ):
            self._has_vanished = True
            self._on_vanished()
        return self._has_vanished

    def _require_folders(self) -> None:
        if self.notice_vanished():
            raise AgentError(Code.WORKSPACE_FAILED, _VANISHED, retryable=True)

    def holds_work_of(self, turn_id: str) -> bool:
        return bool(self.restored and self.restored[1].turn_id == turn_id)

    def take_loss_note(self) -> str | None:
        """What the agent must be told of lost files. It is given out once."""
        loss, self._arrival = self._arrival.loss, replace(self._arrival, loss=None)
        return loss.note if loss else None

    def payloads_of(self, session_id: str) -> InheritedPayloads:
        ancestor = SessionKey.of(self._session.tenant, session_id)
        return InheritedPayloads(
            SessionPayloads(self._payloads, ancestor),
            SessionPayloads(self._payloads, self._session),
        )

    @property
    def _here(self) -> str:
        return sanitize.text(str(self.cwd))

    def _folders(self) -> list[str]:
        return restorer.folders_of(self.restored, self.bound.origin)

    async def place(self, conversation: Sequence[str]) -> list[Path]:
        """Puts the files where they run, and gives the folders that the sandbox must have.

        Like `set_up`, it does what is still to do, so a turn after one that failed tries again.
        """
        self.briefing.conversation = conversation
        with _preparing():
            stay = self._stay or await self._arrive_making_room(conversation)
            # Answered only while the session is ours, so a worker that was frozen stops here.
            await self._reporter.refresh()
            await self._disk.place(stay)
        given = dict.fromkeys([self._given_cwd, *(each.root for each in self._repositories)])
        return [self.own, *[await self.resolve(each) for each in given if folders.is_users(each)]]

    async def _arrive_making_room(self, conversation: Sequence[str]) -> Stay:
        try:
            return await self._arrive(conversation)
        except (OSError, checkpoints.CheckpointError) as error:
            if getattr(error.__cause__ or error, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
                raise
        await self._disk.evict()
        return await self._arrive(conversation)

    async def _arrive(self, conversation: Sequence[str]) -> Stay:
        reporter, session = self._reporter, self._session
        [self.bound_at] = [first.occurred_at async for first in reporter.events(0, 1)]
        await self._keep_what_is_current()
        left, orders = self._left, reporter.orders
        is_new = not self.bound.origin  # Until a restore or a save finds a file.
        own = checkpoints.Store.on_worker(self._payloads, session, reporter.lease_id)
        store = await checkpoints.Checkpoints.open(self.private / "checkpoints", own, is_new)
        masked = MaskedHome(self.home, self.private / "masked", reporter.mask, session.tenant)
        restore = Restoring(
            reporter,
            self.bound,
            self._disk,
            store,
            masked,
            conversation,
            self._in_place,
            self.payloads_of,
        )
        try:
            arrival = await (restore.from_disk(left) if left else restore.from_checkpoints())
        except BaseException:
            await store.close(is_kept=False)
            raise
        self._arrival, self._store = arrival, store
        roots = [each.root for each in self._repositories]
        self._saver = Saver(
            self._settings, store, masked, self.home, conversation, roots, self._in_place
        )
        if arrival.checkpoint:
            self.briefing.is_over |= bool(arrival.checkpoint[1].briefed)
            self._logged = arrival.checkpoint[1] if arrival.is_settled else None
        self.is_saved = not (left and left.is_only_copy)
        self._stay = Stay(
            tenant=session.tenant,
            token=session.token,
            bound_at=self.bound_at,
            generation=orders.generation,
            seq=orders.head,
            is_ready=bool(left),
            is_unsaved=bool(left and left.stay.is_unsaved),
        )
        return self._stay

    async def _keep_what_is_current(self) -> None:
        """Leaves this disk with the session's latest files, or else with empty folders."""
        disk, session = self._disk, self._session
        if self._left and self._left.stay.bound_at != self.bound_at:
            self._left = None
        if self._reporter.orders.generation > 1:
            own = self._left.stay.generation if self._left else 0
            self._left = await disk.adopt(session, self.bound_at, after=own) or self._left
        if self._left and await restorer.is_superseded(self._reporter, self._left.stay):
            self._left = None
            await disk.supersede(session)
        if not self._left:
            await disk.start_afresh(session)

    async def set_up(self, sandbox: Sandbox, clone: Clone) -> None:
        """Before each turn."""
        self._require_folders()
        self._is_between_turns = False
        if self._arrival.loss and (turn := self._reporter.orders.turn):
            self._arrival.loss.refuse_unless_asked(turn)
        if not self._is_set_up:
            with _preparing():
                await self._clone_and_set_up(sandbox, clone)
                self._require_folders()
                self.cwd = await self.resolve(self._given_cwd)
            if self._reporter.orders.checkpoint_seq is None:
                # What `longhaul diff` compares with, and what a first turn is resumed from.
                self._reporter.add(*await self.checkpoint(None))
            self._is_set_up = True
        await self._record(is_ready=True, resting_since_ns=None)

    async def _clone_and_set_up(self, sandbox: Sandbox, clone: Clone) -> None:
        assert self._store
        if self._to_set_up is None:
            self._to_set_up = [e for e in self._repositories if await self._needs_setup(e)]
        await clone(sandbox)
        places = {checkpoints.HOME: self.home, checkpoints.WORKSPACE: self.own}
        environments = Environments(
            self._settings, self._reporter, self.bound.body, self._store, places, self._save_all
        )
        for repository in list(self._to_set_up):
            folder = await self.resolve(repository.root)
            is_own = not folders.is_users(repository.root)
            await environments.set_up(sandbox, repository, folder, self.is_pristine and is_own)
            self._to_set_up.remove(repository)

    async def _needs_setup(self, repository: Repository) -> bool:
        if not repository.setup or self._left:
            return False
        is_first = self._reporter.orders.checkpoint_seq is None
        if folders.is_users(repository.root):
            return is_first
        if not self.is_restored or self._in_place or self._arrival.is_partial:
            return True
        # A fork may have a repository that its parent had not.
        root = await self.resolve(repository.root)
        return is_first and not await asyncio.to_thread(os.listdir, root)

    async def sync(self) -> None:
        if self.sandbox and not self.notice_vanished():
            await self.sandbox.sync()

    async def sync_if_possible(self) -> None:
        with contextlib.suppress(AgentError):  # The checkpoint that follows will report it.
            await self.sync()

    @property
    def allowed_folders(self) -> Sequence[str]:
        return self._settings.folders_of(self._session.tenant)

    async def resolve(self, given: str) -> Path:
        return await asyncio.to_thread(folders.resolve, self.own, given, self.allowed_folders)

    async def data_key(self) -> bytes:
        """The tenant's, which is the same on every worker."""
        lease = self._reporter.lease_id
        return (await checkpoints.Store.on_worker(self._payloads, self._session, lease).keys())[0]

    async def _save_all(self) -> checkpoints.Saved:
        await self.sync()
        return (await self._saver.everything(self.own, scan=True)).saved

    async def checkpoint(self, turn_id: str | None, *, is_last: bool = False) -> Reports:
        """Saves, and gives the events for the caller to report.

        `is_last` is for a turn's end and a release, when every file is looked at.
        """
        self.is_saved, self._logged, self.failure = False, None, None
        started, started_ns = time.monotonic(), time.time_ns()
        reports: Reports = []
        try:
            self._require_folders()
            self._is_between_turns = is_last
            await self.sync()
            outcome = await self._saver.everything(
                self.cwd if self._in_place else self.own, is_last
            )
            self._require_folders()
        except (AgentError, checkpoints.CheckpointError) as error:
            await self._record(is_unsaved=True)
            self.failure = self._shown(str(error))
            reports.append(CheckpointSkipped(turn_id=turn_id, reason=self.failure))
            if self.notice_vanished():
                return reports
            try:
                saved = await self._saver.conversation()
            except checkpoints.CheckpointError:
                return reports
            missing = lost_files.everything(self._in_place, self.failure)
        except Exception as error:
            if not (isinstance(error, Refusal) and error.code == Code.FENCED):
                await self._record(is_unsaved=True)
            raise
        else:
            saved = outcome.saved
            missing = lost_files.named(saved.missing, self._reporter.mask)
            if outcome.refusal:
                reason = self._shown(f"Only the conversation is kept. {outcome.refusal}")
                reports.append(CheckpointSkipped(turn_id=turn_id, reason=reason))
            # A folder of the user's stays where it is, whatever a checkpoint lacks of it.
            is_whole = not any(
                e.path.startswith(lost_files.HOME) or not self._in_place for e in missing
            )
            resting_since_ns = started_ns if is_last else None
            await self._record(is_unsaved=not is_whole, resting_since_ns=resting_since_ns)
            self.is_saved = is_whole
        self._logged = CheckpointSaved(
            turn_id=turn_id,
            manifest=saved.manifest,
            folder=self._here,
            earlier_folders=self.earlier_folders or None,
            briefed=(self.bound.has_account and not await self.briefing.is_due()) or None,
            milliseconds=int(1000 * (time.monotonic() - started)),
            conversation_only=bool(self.failure or not outcome.has_workspace) or None,
            missing=missing or None,
        )
        return [*reports, self._logged]

    async def checkpoint_changes(self, turn_id: str | None, *, is_last: bool = False) -> Reports:
        """Gives no event if the log's last checkpoint still holds."""
        before = self._logged
        match reports := await self.checkpoint(turn_id, is_last=is_last):
            case [CheckpointSaved() as now] if before and (
                (now.manifest, now.missing) == (before.manifest, before.missing)
            ):
                return []
        return reports

    def _shown(self, text: str) -> str:
        return self._reporter.mask.text(sanitize.text(text))

    async def _record(self, **changes: object) -> None:
        assert self._stay
        before, self._stay = self._stay, self._stay.but(**changes)
        if self._stay != before:
            await self._disk.record(self._stay, flush=self._stay.is_unsaved > before.is_unsaved)

    async def close(self, released: bool) -> None:
        """The files stay if they may be the only copy, or the session may soon wake here."""
        stay, left = self._stay, self._left
        is_clean = False
        if stay:
            is_clean = released and self.is_saved
        elif left:
            stay, is_clean = left.stay, left.is_clean
        is_kept = stay is not None and (stay.is_ready or stay.is_unsaved)
        is_kept &= not (is_clean and self._reporter.orders.stopping)
        try:
            if self._store:
                await self._store.close(is_kept)
        finally:
            if stay and self.notice_vanished():
                await self._disk.abandon(stay)
            elif stay and is_kept:
                await self._disk.keep(stay, is_clean)
            else:
                await self._disk.discard(self._session)


@contextlib.contextmanager
def _preparing() -> Iterator[None]:
    try:
        yield
    except (OSError, checkpoints.CheckpointError) as error:
        message = f"The session's files cannot be prepared on this worker: {error}"
        raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True) from error
