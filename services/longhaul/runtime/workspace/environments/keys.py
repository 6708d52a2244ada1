"""Makes the key of a prepared environment, from all that could change what its setup makes."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import NamedTuple, cast

from longhaul.checkpoints.threads import Job
from longhaul.checkpoints.tree import MAX_DEPTH
from longhaul.extensions.agents import AgentError
from longhaul.runtime.system import nofollow
from longhaul.runtime.workspace.environments.setup_command import SetupCommand, script
from longhaul.settings import Settings
from longhaul_contracts.bootstrap import BootstrapBody, Repository
from longhaul_contracts.errors import Code

# An image's tag or a worker's system can change under the same settings. A program's size tells
# its builds apart without starting it. Each URL is git's, since the product may have resolved it.
_PROBE = """
for root; do echo "$(git -C "$root" config --local --get remote.origin.url)"; done
echo --
uname -sm; cat /etc/os-release || sw_vers
for name in python3 python node bun deno ruby go rustc java php dotnet cc; do
    path=$(command -v $name) && echo $name $(wc -c <"$path")
done
true
"""

_Pattern = tuple[str, ...]


class Key(NamedTuple):
    exact: str
    # Stays the same when a lock file or the machine changes.
    family: str


async def of(
    settings: Settings,
    body: BootstrapBody,
    command: SetupCommand,
    workspace: Path,
    digests: Mapping[str, str],
) -> Key:
    """A credential counts by its name alone, so sessions that have their own tokens share."""
    pool, repositories = settings.known_pools[settings.pool], body.repositories or []
    probed = await script(command.sandbox, workspace, _PROBE, [f"./{e.root}" for e in repositories])
    urls, _, machine = os.fsdecode(probed).partition("\n--\n")
    # By default a pool passes on only what reaches a model.
    listed = pool.inherited(settings.payload_store) if pool.env is not None else {}
    so_far = repositories[: repositories.index(command.repository) + 1]
    family = {
        "pool": settings.pool,
        "urls": urls,
        "roots": [(each.root, each.submodules is not False) for each in repositories],
        "setups": [(each.root, each.setup) for each in so_far if each.setup],
    }
    rest = {
        "files": dict(digests),
        "sandbox": [pool.sandbox, pool.sandbox_options],
        "machine": machine,
        "env": body.agent.env or {},
        "inherited": {name: command.mask.text(value) for name, value in listed.items()},
    }
    return Key(_hashed(family | rest), _hashed(family))


def digest(workspace: Path, folder: Path, repository: Repository, job: Job) -> str:
    """Stands for the names and content of the files that the `cacheKey` names."""
    files: dict[str, str] = {}
    for pattern in repository.cache_key or ():
        paths = _matches(job, workspace, folder, {PurePosixPath(pattern).parts})
        found = {str(e.relative_to(folder)): h for e in paths if (h := _content(workspace, e))}
        if not found:
            message = (
                f"The cacheKey of {repository.root} names {pattern!r}, and it has no such file. "
                "Give a path from the repository's root, to a file that is there before its setup."
            )
            raise AgentError(Code.WORKSPACE_FAILED, message)
        files |= found
    return _hashed(files)


def _matches(job: Job, workspace: Path, folder: Path, patterns: set[_Pattern]) -> Iterator[Path]:
    """`patterns` are what is left to match from this folder down. It enters no link."""
    job.check()
    # A folder that has matched stands for all that is in it, and `**` may stand for no folder.
    wanted = {each or ("**",) for each in patterns}
    while shorter := {e[1:] for e in wanted if e[0] == "**" and e[1:]} - wanted:
        wanted |= shorter
    names = folder.relative_to(workspace).parts
    with nofollow.entered(workspace, names) as fd, os.scandir(fd) as entries:
        listed = {each.name: each.is_dir(follow_symlinks=False) for each in entries}
    for name, is_folder in listed.items():
        rest = {e[1:] for e in wanted if name == e[0] or fnmatchcase(name, e[0])}
        rest |= {each for each in wanted if each[0] == "**"}
        if is_folder and rest and name != ".git" and len(names) < MAX_DEPTH:
            yield from _matches(job, workspace, folder / name, rest)
        elif not is_folder and () in rest and name != ".git":
            yield folder / name


def _content(workspace: Path, path: Path) -> str | None:
    """A link counts as the file that it leads to, if that is in the workspace."""
    real = Path(os.path.realpath(path))
    with contextlib.suppress(OSError):
        if real.is_relative_to(workspace) and (file := nofollow.open_regular(workspace, real)):
            with file:
                return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest()
    return None


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()
