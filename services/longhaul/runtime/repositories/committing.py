"""Commits what a turn has changed in one repository."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from longhaul.runtime import scrub
from longhaul.runtime.masking import Mask
from longhaul.runtime.repositories.git import Git, GitError
from longhaul.runtime.rpcs import RpcFailed, Rpcs
from longhaul_contracts import limits, rpc

# Where a prompt's files are delivered.
_PRIVATE = "**/.longhaul/**"
_TEXT_BYTES = 16 * limits.KIB
_DIFF_BYTES = 60 * limits.KIB
_SUBJECT_CHARS = 72
# HEAD is then some way station, and no state of the branch.
_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase or `git am`",
    "BISECT_LOG": "bisect",
}
_STAGED = ("diff", "--cached", "--no-ext-diff", "--no-textconv", "--no-color")


async def commit(
    git: Git, rpcs: Rpcs, request: rpc.CommitMessageRequest, nested: Sequence[Path]
) -> None:
    """`request` has whole texts and no diff yet. `nested` are the roots inside this one."""
    await _refuse_unfinished(git)
    if not await git.run("status", "--porcelain", "--untracked-files=normal"):
        return
    if await git.run("ls-files", "--unmerged"):
        raise GitError("Files are in conflict. Have the agent resolve and add them, or abort.")
    left_out = [_PRIVATE]
    for root in nested:
        # Escaped whole: git fails on a plain path here if it is also ignored.
        pattern = "/".join("".join(f"\\{char}" for char in part) for part in root.parts)
        left_out += [pattern, f"{pattern}/**"]
    await git.run("add", "--all", "--", ".", *(f":(exclude,glob){each}" for each in left_out))
    await git.run("reset", "--quiet", "--", *(f":(glob){each}" for each in left_out))
    if await git.run(*_STAGED, "--name-only"):
        message = git.mask.text(await _message(git, rpcs, request))
        await git.run("commit", "--quiet", "--cleanup=whitespace", "--file=-", input=message)


async def _refuse_unfinished(git: Git) -> None:
    if not (folder := git.folder / ".git").is_dir():
        folder = git.folder / await git.run("rev-parse", "--git-dir")
    for name, what in _UNDER_WAY.items():
        if (folder / name).exists():
            raise GitError(f"A {what} is under way. Have the agent finish or abort it.")


async def _message(git: Git, rpcs: Rpcs, request: rpc.CommitMessageRequest) -> str:
    prompt = _fitted(request.prompt, git.mask, _TEXT_BYTES)
    if rpcs.serves(rpc.COMMIT_MESSAGE.name):
        with contextlib.suppress(RpcFailed, GitError):
            diff = await git.run(*_STAGED, "--stat", "--patch")
            texts = {
                "prompt": prompt,
                "summary": _fitted(request.summary, git.mask, _TEXT_BYTES),
                "diff": _fitted(diff, git.mask, _DIFF_BYTES),
            }
            return (await rpcs.call(rpc.COMMIT_MESSAGE, request.model_copy(update=texts))).message
    line = prompt.replace("\0", " ").strip().partition("\n")[0].strip()
    if len(line) > _SUBJECT_CHARS:
        return f"{line[: _SUBJECT_CHARS - 1]}…"
    return line or "Commit the agent's work"


def _fitted(text: str, mask: Mask, size_bytes: int) -> str:
    """Masked, and then cut to a size in JSON, so that the cut leaves no half of a secret."""
    if len(text.encode(errors="replace")) > size_bytes:
        text, _ = mask.so_far(text)
    text = mask.text(scrub.text(text))[:size_bytes]
    while len(to_json(text)) > size_bytes:
        text = text[: len(text) * 7 // 8]
    return text
