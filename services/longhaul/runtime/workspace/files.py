"""A session's files on this worker: restored from a checkpoint, set up, and checkpointed again."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from longhaul import checkpoints
from longhaul.client.inherited import InheritedPayloads
from longhaul.client.payloads import Payloads, SessionPayloads
from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime import folders, scrub
from longhaul.runtime.briefing import Briefing
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.workspace.disk import Disk, Left, workspace_of
from longhaul.runtime.workspace.environments import Environments
from longhaul.runtime.workspace.masked_home import MaskedHome
from longhaul.settings import Settings
from longhaul_contracts.errors import Code
from longhaul_contracts.events import CheckpointSaved, CheckpointSkipped, SessionBound
from longhaul_contracts.model import Stored
from longhaul_contracts.subjects import SessionKey

Clone = Callable[[Sandbox], Awaitable[None]]

_EARLIER_FOLDERS = 7


class Workspace:
    def __init__(
        self,
        settings: Settings,
        disk: Disk,
        payloads: Payloads,
        reporter: Reporter,
        bound: SessionBound,
    ) -> None:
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
        self._masked = MaskedHome(
            self.home,
            self.private / "masked",
            reporter.mask,
            settings.checkpoint_bytes,
            self._session.tenant,
        )
        self.briefing = Briefing(reporter, bound, self.home)

        self._left = disk.reclaim(self._session, reporter.orders.generation)
        self.bound_at = self._left.bound_at if self._left else ""
        self._store: checkpoints.Checkpoints | None = None
        self._conversation: Sequence[str] = ()
        self._is_new = reporter.orders.checkpoint_seq is None
        self._is_set_up = False
        self._keeps_files = True
        self._manifest: Stored | None = None
        # The checkpoint that the files came from, and its seq.
        self.restored: tuple[int, CheckpointSaved] | None = None
        self.saved = self._left.saved if self._left else True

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
        return bool(self.restored or self.bound.origin)

    @property
    def restored_from(self) -> list[Path]:
        """Where a fork's or a moved session's files have been, if they were just restored."""
        places = [workspace_of(Path(each)) for each in self._folders()]
        has_moved = self.bound.origin or places[-1:] != [self.own]
        return places if has_moved and not (self._left or self._in_place) else []

    @property
    def files_id(self) -> bytes | None:
        return self._store.files_id if self._store else None

    def holds_work_of(self, turn_id: str) -> bool:
        return bool(self.restored and self.restored[1].turn_id == turn_id)

    def payloads_of(self, session_id: str) -> InheritedPayloads:
        ancestor = SessionKey.of(self._session.tenant, session_id)
        return InheritedPayloads(
            SessionPayloads(self._payloads, ancestor),
            SessionPayloads(self._payloads, self._session),
        )

    @property
    def _here(self) -> str:
        return scrub.text(str(self.cwd))

    def _folders(self) -> list[str]:
        if not self.restored:
            return self.bound.origin.folders if self.bound.origin else []
        saved = self.restored[1]
        return list(filter(None, [*(saved.earlier_folders or ()), saved.folder]))

    async def place(self, conversation: Sequence[str]) -> list[Path]:
        """Puts the files where they run, and gives the folders that the sandbox must have.

        Like `set_up`, it does what is still to do, so a turn after one that failed tries again.
        """
        self._conversation = self.briefing.conversation = conversation
        with _preparing():
            if not self._store:
                store, home = await self._restore(), self._disk.stowed(self._session, "home")
                if not self._left:
                    await asyncio.to_thread(self._masked.unmask, home, conversation)
                self._store = store
            # Answered only while the session is ours, so a worker that was frozen stops here.
            await self._reporter.refresh()
            await self._disk.place(self._session)
        given = dict.fromkeys([self._given_cwd, *(each.root for each in self._repositories)])
        return [self.own, *[await self.resolve(each) for each in given if folders.is_users(each)]]

    async def set_up(self, sandbox: Sandbox, clone: Clone) -> None:
        if self._is_set_up:
            return
        with _preparing():
            await clone(sandbox)
            assert self._store
            places = {checkpoints.HOME: self.home, checkpoints.WORKSPACE: self.own}
            environments = Environments(
                self._settings, self._reporter, self.bound.body, self._store, places, self._save_all
            )
            for repository in self._repositories:
                was_restored = not (self._left or folders.is_users(repository.root))
                if repository.setup and (self._is_new or was_restored):
                    folder = await self.resolve(repository.root)
                    is_pristine = not (self.is_restored or self._left or self._in_place)
                    await environments.set_up(sandbox, repository, folder, is_pristine)
            self.cwd = await self.resolve(self._given_cwd)
        if self._reporter.orders.checkpoint_seq is None:
            # What `longhaul diff` compares with, and what a first turn is resumed from.
            self._reporter.add(await self.checkpoint(None))
        self._is_set_up = True

    async def sync(self) -> None:
        if self.sandbox:
            await self.sandbox.sync()

    async def sync_if_possible(self) -> None:
        with contextlib.suppress(AgentError):  # The checkpoint that follows will report it.
            await self.sync()

    async def resolve(self, given: str) -> Path:
        allowed = self._settings.allowed_folders
        return await asyncio.to_thread(folders.resolve, self.own, given, allowed)

    async def _restore(self) -> checkpoints.Checkpoints:
        [self.bound_at] = [first.occurred_at async for first in self._reporter.events(0, 1)]
        if not self._left or self._left.bound_at != self.bound_at:
            self._left, self.saved = None, True
            await self._disk.discard(self._session)
            await asyncio.to_thread(self.private.mkdir, 0o700, parents=True)
        is_new = self._is_new and not self.bound.origin
        own = checkpoints.Store.on_worker(self._payloads, self._session, self._reporter.lease_id)
        store = await checkpoints.Checkpoints.open(self.private / "checkpoints", own, is_new)
        try:
            await self._restore_into(store)
        except BaseException:
            await store.close(is_kept=False)
            raise
        return store

    async def _restore_into(self, store: checkpoints.Checkpoints) -> None:
        home = self._disk.stowed(self._session, "home")
        places = {checkpoints.CONVERSATION: home, checkpoints.HOME: home}
        # A folder of the user's own is never written to: the session resumes in it as it is.
        if not self._in_place:
            places[checkpoints.WORKSPACE] = self._disk.stowed(self._session)
        while seq := self._reporter.orders.checkpoint_seq:
            saved, _ = await self._reporter.event(seq)
            assert isinstance(saved, CheckpointSaved)
            try:
                if saved.manifest and not self._left:
                    await store.restore(saved.manifest, places)
            except checkpoints.Damaged as damage:
                reason = scrub.text(str(damage))
                await self._reporter.commit(
                    CheckpointSkipped(reason=reason, seq=seq, previous=saved.previous)
                )
            else:
                self.restored, self._manifest = (seq, saved), saved.manifest
                self.briefing.is_over |= bool(saved.briefed)
                return
        if (origin := self.bound.origin) and origin.manifest and not self._left:
            source = self.payloads_of(origin.session_id)
            # An account takes the place of the parent's conversation files.
            if self.bound.account:
                del places[checkpoints.CONVERSATION]
            try:
                await store.restore(origin.manifest, places, source=source)
            except checkpoints.Damaged as damage:
                message = (
                    f"The checkpoint that this fork starts from cannot be used: {damage.args[0]}. "
                    "Make another fork, from an earlier turn."
                )
                raise AgentError(Code.WORKSPACE_FAILED, message) from damage

    async def _save_all(self) -> checkpoints.Saved:
        await self.sync()
        return await self._save(self.home, self.own)

    async def _save(self, conversation: Path, files: Path | None) -> checkpoints.Saved:
        assert self._store
        settings = self._settings
        limits = checkpoints.Limits(settings.checkpoint_bytes, settings.checkpoint_files)
        sources = checkpoints.Sources(
            conversation,
            self._conversation,
            home=self.home,
            workspace=files,
            roots=[each.root for each in self._repositories if not self._in_place],
            keep_ignored=settings.checkpoint_ignored,
            limits=limits if self._in_place else None,
        )
        return await self._store.save(sources)

    async def checkpoint(self, turn_id: str | None) -> CheckpointSaved | CheckpointSkipped:
        """Saves, and gives the event for the caller to report."""
        assert self._store
        files = (self.cwd if self._in_place else self.own) if self._keeps_files else None
        self.saved, started = False, time.monotonic()
        try:
            await self.sync()
            briefed = self.bound.has_account and not await self.briefing.is_due()
            home = await asyncio.to_thread(self._masked.updated, self._conversation)
            save = partial(self._save, home)
            try:
                self._manifest = (await save(files)).manifest
            except checkpoints.CheckpointError as error:
                if not (files and self._in_place):
                    raise
                # The user's folder stays where it is, so the session can go on without a copy.
                self._manifest, self._keeps_files = (await save(None)).manifest, False
                reason = self._reporter.mask.text(
                    scrub.text(f"Only the conversation is kept. {error}")
                )
                self._reporter.add(CheckpointSkipped(turn_id=turn_id, reason=reason))
        except (AgentError, checkpoints.CheckpointError) as error:
            reason = self._reporter.mask.text(scrub.text(str(error)))
            return CheckpointSkipped(turn_id=turn_id, reason=reason)
        self.saved = True
        return CheckpointSaved(
            turn_id=turn_id,
            manifest=self._manifest,
            folder=self._here,
            earlier_folders=self.earlier_folders or None,
            briefed=briefed or None,
            milliseconds=int(1000 * (time.monotonic() - started)),
        )

    async def checkpoint_changes(
        self, turn_id: str | None
    ) -> CheckpointSaved | CheckpointSkipped | None:
        before = self._manifest
        event = await self.checkpoint(turn_id)
        return None if self.saved and self._manifest == before else event

    async def close(self, released: bool) -> None:
        """After a proper release the files stay a while, in case the session wakes here."""
        if self._store:
            await self._store.close(is_kept=released)
        if released and (self._is_set_up or self._left):
            left = Left(self._reporter.orders.generation, self.saved, self.bound_at)
            await self._disk.keep(self._session, left)
        else:
            await self._disk.discard(self._session)


@contextlib.contextmanager
def _preparing() -> Iterator[None]:
    try:
        yield
    except (OSError, checkpoints.CheckpointError) as error:
        message = f"The session's files cannot be prepared on this worker: {error}"
        raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True) from error
