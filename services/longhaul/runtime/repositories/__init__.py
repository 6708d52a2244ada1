"""A session's git repositories: cloning, tokens, and each turn's commit and push."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Sandbox
from longhaul.runtime import folders
from longhaul.runtime.credentials import Credentials
from longhaul.runtime.reporter import Reporter
from longhaul.runtime.repositories import cloning, committing, configuration
from longhaul.runtime.repositories.git import Git, GitError, bounded
from longhaul.runtime.repositories.remotes import Remote, Remotes, checked_name
from longhaul.runtime.repositories.token_socket import serve_tokens
from longhaul.runtime.repositories.tokens import Tokens
from longhaul.runtime.rpcs import Rpcs
from longhaul.runtime.workspace import Workspace
from longhaul_contracts import rpc
from longhaul_contracts.bootstrap import BootstrapBody, Repository
from longhaul_contracts.commands import SendPrompt, User
from longhaul_contracts.errors import Code
from longhaul_contracts.events import RepositoryFailed, RepositoryPushed
from longhaul_contracts.model import Failure


class Repositories:
    def __init__(
        self,
        body: BootstrapBody,
        workspace: Workspace,
        reporter: Reporter,
        rpcs: Rpcs,
        credentials: Credentials,
    ) -> None:
        self._all = body.repositories or []
        self._branches = [(each, each.push.branch) for each in self._all if each.push]
        self._is_fork = body.fork_from is not None
        self._workspace = workspace
        self._reporter = reporter
        self._rpcs = rpcs
        self._remotes = Remotes(body, workspace, rpcs)
        self._tokens = Tokens(reporter, rpcs, credentials, self._remotes)
        self._wants_tokens = self._tokens.can_issue or any(map(self._remotes.knows, self._all))
        self._helper: configuration.Settings = []
        self._written: configuration.Settings = []
        self._reached_from: Sandbox | None = None
        self._stack = contextlib.AsyncExitStack()
        # The roots whose commit failed in this turn.
        self._held_back: set[str] = set()
        # The log's end when the session came here, and by root the last push that the log has.
        self._arrived_seq = reporter.orders.head
        self._pushed: dict[str, str] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def clone(self, sandbox: Sandbox, repository: Repository, root: Path) -> None:
        """Fills an empty root of the session's own, and leaves any other as it is."""
        await self._configure(sandbox, None)  # A setup may use git too.
        if folders.is_users(repository.root) or not self._remotes.knows(repository):
            return
        try:
            await bounded(partial(self._clone, sandbox, repository, root))
        except GitError as error:
            self._remotes.forget(repository)
            message = self._reporter.mask.text(f"{repository.root} cannot be cloned. {error}")
            raise AgentError(Code.CLONE_FAILED, message, retryable=error.retryable) from None

    async def begin_turn(self, sandbox: Sandbox, user: User | None) -> None:
        await self._configure(sandbox, user)

    async def commit(
        self, sandbox: Sandbox, prompt: SendPrompt, summary: str
    ) -> list[RepositoryFailed]:
        failures = []
        for repository, branch in self._branches:
            request = rpc.CommitMessageRequest(
                root=repository.root,
                branch=branch,
                prompt=prompt.prompt,
                summary=summary,
                diff="",
                user=prompt.user,
            )
            try:
                await bounded(partial(self._commit, sandbox, request), self._interrupted)
            except GitError as error:
                failures.append(self._failed(repository, branch, "committed", error))
        self._held_back = {each.root for each in failures}
        return failures

    async def push(self, sandbox: Sandbox) -> list[RepositoryPushed | RepositoryFailed]:
        events: list[RepositoryPushed | RepositoryFailed] = []
        for repository, branch in self._branches:
            if repository.root in self._held_back:
                continue
            try:
                sha = await bounded(
                    partial(self._push, sandbox, repository, branch), self._interrupted
                )
            except GitError as error:
                self._remotes.forget(repository)
                events.append(self._failed(repository, branch, "pushed", error))
                continue
            if sha:
                turn_id, root = self._reporter.turn_id, repository.root
                events.append(RepositoryPushed(turn_id=turn_id, root=root, branch=branch, sha=sha))
        return events

    async def _interrupted(self) -> None:
        await self._reporter.until(lambda orders: orders.turn and orders.turn.interrupting)

    async def _configure(self, sandbox: Sandbox, user: User | None) -> None:
        home = self._workspace.home
        try:
            if self._wants_tokens and not self._helper:
                serving = serve_tokens(home / configuration.SOCKET, self._tokens)
                await self._stack.enter_async_context(serving)
                self._helper = configuration.helper(home)
            if self._helper and sandbox is not self._reached_from:
                await self._stack.enter_async_context(sandbox.reach(home / configuration.SOCKET))
                self._reached_from = sandbox
            if (settings := configuration.identity(user) + self._helper) != self._written:
                self._written = []
                await asyncio.to_thread(configuration.write, home, settings)
                self._written = settings
        except OSError as error:
            message = f"Git cannot be set up in the session's home on this worker: {error}"
            raise AgentError(Code.WORKSPACE_FAILED, message, retryable=True) from error

    async def _clone(self, sandbox: Sandbox, repository: Repository, root: Path) -> None:
        if names := await asyncio.to_thread(cloning.contents, root):
            if repository.url and not (
                ".git" in names or self._workspace.restored or self._is_fork
            ):
                message = "The repository around it has files there. Choose another root."
                raise GitError(message, retryable=False)
            return
        branch = checked_name(repository.push.branch) if repository.push else None
        remote = await self._remotes.find(repository)
        git = Git(sandbox, root, self._reporter.mask, options=())
        await self._online(git, remote, lambda git: cloning.clone(git, remote, branch))

    async def _commit(self, sandbox: Sandbox, request: rpc.CommitMessageRequest) -> None:
        git = await self._git(sandbox, request.root)
        identity = configuration.as_options(configuration.identity(request.user))
        roots = [await self._workspace.resolve(each.root) for each in self._all]
        nested = [each.relative_to(git.folder) for each in roots if git.folder in each.parents]
        # A root may also be a plain folder of this repository, named for the sake of its setup.
        nested = [each for each in nested if (git.folder / each / ".git").exists()]
        git = replace(git, options=[*git.options, *identity])
        await committing.commit(git, self._rpcs, request, nested)

    async def _push(self, sandbox: Sandbox, repository: Repository, branch: str) -> str | None:
        """Gives the commit, if it had to be pushed."""
        git, ref = await self._git(sandbox, repository.root), cloning.tracking(checked_name(branch))
        head, theirs, start = await git.commits("HEAD", ref, cloning.START)
        known = theirs or start or "--remotes=origin"
        if not head or head == known or not await git.run("rev-list", "-1", head, "--not", known):
            return None
        pushed = await self._logged_pushes()
        if is_news := pushed.get(repository.root) != head:
            if self._remotes.knows(repository):
                remote = await self._remotes.find(repository)
            else:
                url = await git.run("remote", "get-url", "--push", "origin")
                remote = await self._remotes.checked(url)
            # Until the log has the checkpoint, a takeover would make another commit than this.
            await self._reporter.refresh()
            await self._reporter.until(lambda _: not self._reporter.behind)
            args = ("--quiet", "--no-follow-tags", "--", remote.url, f"{head}:refs/heads/{branch}")
            await self._online(git, remote, lambda git: git.run("push", *args))
            pushed[repository.root] = head
        with contextlib.suppress(GitError):  # The push stands, whatever becomes of our note of it.
            await git.run("update-ref", ref, head)
        return head if is_news else None

    async def _logged_pushes(self) -> dict[str, str]:
        """A push follows its turn's checkpoint, so restored files may not know of the last one."""
        if self._pushed is None:
            seq, _ = self._workspace.restored or (self._arrived_seq, None)
            self._pushed = {
                each.payload.root: each.payload.sha
                async for each in self._reporter.events(seq, self._arrived_seq)
                if isinstance(each.payload, RepositoryPushed)
            }
        return self._pushed

    async def _online(
        self, git: Git, remote: Remote, work: Callable[[Git], Awaitable[object]]
    ) -> None:
        """Does work that reaches a remote, and once more if the remote rejects a token."""
        options = [*git.options, *configuration.as_options(self._helper)]
        git = replace(git, options=options, env={"GIT_ALLOW_PROTOCOL": remote.protocols})
        tokens = self._tokens
        for is_last in (False, True):
            rejections, tokens.trouble = tokens.rejections, None
            try:
                await work(git)
                return
            except GitError as error:
                if is_last or tokens.rejections == rejections:
                    raise GitError(f"{error}\n{tokens.trouble or ''}".strip()) from None

    async def _git(self, sandbox: Sandbox, root: str) -> Git:
        return Git(sandbox, await self._workspace.resolve(root), self._reporter.mask)

    def _failed(
        self, repository: Repository, branch: str, step: str, error: GitError
    ) -> RepositoryFailed:
        message = (
            f"The work in {repository.root} was not {step}. It stays in the workspace, and the "
            f"next turn tries again. {error}"
        )
        failure = Failure(
            code=Code.PUSH_FAILED,
            message=self._reporter.mask.text(message),
            retryable=error.retryable,
        )
        return RepositoryFailed(
            turn_id=self._reporter.turn_id, root=repository.root, branch=branch, error=failure
        )
