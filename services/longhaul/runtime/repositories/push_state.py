"""What longhaul remembers about a repository between turns, as JSON under a ref in it.

So it moves with a checkpoint, and in a folder of the user's it outlives the worker.
"""

import json
from dataclasses import asdict, dataclass, field, fields

from longhaul.runtime.repositories.git import Git

# Where a clone's work began. Whatever it contains is on the remote.
START = "refs/longhaul/start"
# A clone's note. Many sessions may work in a folder of the user's, so there each has its own.
OF_CLONE = "refs/longhaul/note"


@dataclass
class Note:
    # Whose it is. A fork finds its parent's.
    session: str = ""
    # The local branch that holds the work.
    branch: str | None = None
    # The remote's branch that the work started from, whose later commits it may take in.
    upstream: str = "refs/remotes/origin/HEAD"
    # What the work may stand on: where a setup, or the user, last put HEAD.
    start: str | None = None
    # Whether no turn has begun since a setup may have done so.
    is_new: bool = False
    pushed: str | None = None
    # The tips of other local branches that have been seen to hold commits of the session's.
    aside: list[str] = field(default_factory=list)

    # The rest is for a folder of the user's, and `user_changes` keeps it.
    # Where the session last saw HEAD.
    head: str | None = None
    # The turn that is under way.
    turn_id: str | None = None
    # Uncommitted files, each with a digest. A file in both holds changes of both.
    theirs: dict[str, str] = field(default_factory=dict)
    ours: dict[str, str] = field(default_factory=dict)
    # Files of theirs that the agent has committed.
    swept: list[str] = field(default_factory=list)
    their_worktrees: list[str] = field(default_factory=list)
    our_worktrees: list[str] = field(default_factory=list)


def tracking(branch: str) -> str:
    return f"refs/remotes/origin/{branch}"


async def read(git: Git, ref: str) -> Note | None:
    heading, _, text = (await git.run("cat-file", "--batch", input=f"{ref}\n")).partition("\n")
    if heading.split()[1] != "blob":
        return None
    try:
        found = json.loads(text)
        return Note(**{each.name: found[each.name] for each in fields(Note) if each.name in found})
    except (TypeError, ValueError):
        return None


async def write(git: Git, ref: str, note: Note) -> None:
    blob = await git.run("hash-object", "-w", "--stdin", input=json.dumps(asdict(note)))
    await git.run("update-ref", ref, blob)


async def upstream_of_head(git: Git) -> str:
    found = await git.attempt("rev-parse", "--symbolic-full-name", "@{upstream}")
    return found if found and found.startswith(tracking("")) else Note.upstream
