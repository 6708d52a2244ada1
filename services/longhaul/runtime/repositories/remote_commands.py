"""Runs the git commands that reach a remote: with tokens, and over its own transport only."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from longhaul.runtime.repositories import gitconfig
from longhaul.runtime.repositories.git import Git, GitError
from longhaul.runtime.repositories.remotes import Remote, Remotes
from longhaul.runtime.repositories.tokens import Tokens

T = TypeVar("T")


class RemoteGit:
    def __init__(self, remotes: Remotes, tokens: Tokens, helper: gitconfig.Settings) -> None:
        self.remotes = remotes
        self._tokens = tokens
        self._helper = gitconfig.as_options(helper)

    async def run(self, git: Git, remote: Remote, *args: str) -> str:
        return await self.reaching(git, remote, lambda git: git.run(*args))

    async def reaching(self, git: Git, remote: Remote, work: Callable[[Git], Awaitable[T]]) -> T:
        """Does the work, and once more if the remote rejects a token."""
        options, env = [*git.options, *self._helper], {"GIT_ALLOW_PROTOCOL": remote.protocols}
        git, tokens, is_last = replace(git, options=options, env=env), self._tokens, False
        while True:
            rejections, tokens.problem = tokens.rejections, None
            try:
                return await work(git)
            except GitError as error:
                if is_last or tokens.rejections == rejections:
                    message = f"{error}\n{tokens.problem or ''}".strip()
                    raise GitError(message, retryable=error.retryable) from None
                is_last = True
