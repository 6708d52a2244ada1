"""Runs an agent's commands in a Docker or Podman container, one for each session."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Literal

from pydantic import Field

from longhaul.extensions.sandboxes import Enclosure, Sandbox
from longhaul.runtime.sandboxes.remote import client, folder_sync
from longhaul.runtime.sandboxes.remote.guest_loader import guest_command
from longhaul.runtime.sandboxes.remote.options import Options, Word, failure, parse
from longhaul.runtime.sandboxes.remote.sandbox import open_remote
from longhaul_contracts.commands import ResourceLimits


class ContainerOptions(Options):
    image: Word
    engine: Literal["docker", "podman"] = "docker"
    # More arguments of `run`.
    args: list[str] = Field(default_factory=list)
    # Whether the engine sees the worker's disk, so that folders are mounted and not copied.
    shared_disk: bool = False


def command(
    options: ContainerOptions, name: str, folders: dict[Path, list[str]], limits: ResourceLimits
) -> list[str]:
    argv = [options.engine, "run", "--interactive", "--rm", "--init", f"--name={name}"]
    argv += ["--cap-drop=ALL", "--security-opt=no-new-privileges"]
    argv += [f"--user={os.getuid()}:{os.getgid()}", "--label=longhaul=sandbox"]
    # The engine's log would otherwise keep a copy of every file and of all the output.
    argv += ["--log-driver=none"]
    if options.engine == "podman":
        argv += ["--http-proxy=false"]
        argv += ["--userns=keep-id"] if options.shared_disk and os.getuid() else []
    python, *rest = guest_command(options.python)
    argv += [*_mounts(options, folders), *_limits(limits), *options.args]
    return [*argv, f"--entrypoint={python}", options.image, *rest]


def _mounts(options: ContainerOptions, folders: dict[Path, list[str]]) -> list[str]:
    for folder, hidden in folders.items():
        if set(str(folder)) & set(':,"\n'):
            message = f"{options.engine} cannot mount {folder}. Use a path with no : , or quote."
            raise failure(message, retryable=False)
        if options.shared_disk and hidden:
            message = (
                f"Mounting {folder} would show the agent {folder / hidden[0]}, which is the "
                "worker's. Move that, or turn `shared_disk` off."
            )
            raise failure(message, retryable=False)
    if options.shared_disk:
        return [f"--mount=type=bind,source={each},target={each}" for each in folders]
    return [f"--tmpfs={each}:rw,exec,mode=1777" for each in folder_sync.parents(list(folders))]


def _limits(limits: ResourceLimits) -> list[str]:
    argv = [f"--cpus={limits.cpus:.3f}"] if limits.cpus else []
    if limits.memory_mb:  # The same for both leaves no swap.
        argv += [f"--memory={limits.memory_mb}m", f"--memory-swap={limits.memory_mb}m"]
    return argv


def options_of(given: Mapping[str, object]) -> ContainerOptions:
    return parse(ContainerOptions, "container", given)


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: Enclosure) -> AsyncIterator[Sandbox]:
    options = options_of(enclosure.options)
    name, current = f"longhaul-{os.urandom(8).hex()}", enclosure.limits

    async def limit(limits: ResourceLimits) -> None:
        nonlocal current
        if any(old and not getattr(limits, field) for field, old in current):
            raise failure("A running container's limit cannot be lifted. Send the prompt again.")
        if changed := _limits(limits):
            await client.run([options.engine, "update", *changed, name], "update the limits")
        current = limits

    argv = command(options, name, await asyncio.to_thread(folder_sync.roots, enclosure), current)
    try:
        async with open_remote(argv, enclosure, options, limit) as sandbox:
            yield sandbox
    finally:
        await client.attempt([options.engine, "rm", "--force", name])
