"""Runs an agent's commands on another machine, over one ssh connection for each session."""

import contextlib
import shlex
from collections.abc import AsyncIterator, Mapping
from typing import Annotated

from pydantic import Field

from longhaul.extensions.sandboxes import Enclosure, Sandbox
from longhaul.runtime.sandboxes.remote.guest_loader import guest_command
from longhaul.runtime.sandboxes.remote.options import Options, parse
from longhaul.runtime.sandboxes.remote.sandbox import open_remote

# ssh parses a setting's value once more, and expands % and ${} in a path.
_File = Annotated[str, Field(pattern=r'^/[^\x00-\x1f"\\%$]+$')]

_SETTINGS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "ConnectTimeout=30",
    "ServerAliveInterval=15",
    "LogLevel=ERROR",
)


class SshOptions(Options):
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9_:][A-Za-z0-9_.:-]*$")]
    user: Annotated[str, Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.@-]*$")] | None = None
    port: Annotated[int, Field(ge=1, le=65535)] = 22
    identity_file: _File | None = None
    known_hosts: _File | None = None
    # A command on the far side that confines the one which follows it.
    wrap: list[str] = Field(default_factory=list)


def command(options: SshOptions) -> list[str]:
    settings = list(_SETTINGS)
    if options.identity_file:
        settings += [f'IdentityFile="{options.identity_file}"', "IdentitiesOnly=yes"]
        settings += ["IdentityAgent=none"]
    if options.known_hosts:
        settings += [f'UserKnownHostsFile="{options.known_hosts}"']
        settings += ["GlobalKnownHostsFile=/dev/null"]
    guest = shlex.join([*options.wrap, *guest_command(options.python)])
    return [
        # No configuration file, as one could forward or send the worker's credentials.
        *("ssh", "-F", "/dev/null", "-T", "-p", str(options.port)),
        *(("-l", options.user) if options.user else ()),
        *(part for each in settings for part in ("-o", each)),
        *("--", options.host, f"exec {guest}"),
    ]


def options_of(given: Mapping[str, object]) -> SshOptions:
    return parse(SshOptions, "ssh", given)


@contextlib.asynccontextmanager
async def open_sandbox(enclosure: Enclosure) -> AsyncIterator[Sandbox]:
    options = options_of(enclosure.options)
    async with open_remote(command(options), enclosure, options) as sandbox:
        yield sandbox
