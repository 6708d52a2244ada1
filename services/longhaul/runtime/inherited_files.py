"""Makes the files that an agent's inherited variables name readable in its sandbox.

A sandbox need not see the worker's disk, but each sees the session's home. So the agent gets copies
there, and its variables name those. No checkpoint keeps them, and they go when the session leaves.
"""

import asyncio
import configparser
import contextlib
import io
import json
import logging
import os
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

from longhaul.extensions.agents import AgentError
from longhaul.runtime import linkless
from longhaul.runtime.masking import Mask
from longhaul.runtime.workspace.left_out import INHERITED
from longhaul.settings import Settings, variables
from longhaul_contracts.errors import Code
from longhaul_contracts.limits import MIB

_FILE_BYTES = 4 * MIB
# A platform replaces a workload's token while the worker runs, minutes before the old one ends.
_COPY_AGAIN_SECONDS = 30.0
# The names under which OpenSSL looks for certificates in a folder.
_HASHED = re.compile(r"[0-9a-f]{8}\.r?\d+")
_SYSTEMS_AUTHORITIES = Path("/etc/ssl/certs")
_AWS_FILES = {"AWS_CONFIG_FILE": ".aws/config", "AWS_SHARED_CREDENTIALS_FILE": ".aws/credentials"}
_GOOGLE_FILE = ".config/gcloud/application_default_credentials.json"
_SECRET_FIELD = re.compile(r"aws_(secret_access_key|session_token)|private_key|\w+_(secret|token)")

_logger = logging.getLogger(__name__)


class InheritedFiles:
    def __init__(self, settings: Settings, home: Path, mask: Mask) -> None:
        self._settings = settings
        self._home = home
        self._mask = mask
        self._pool = settings.known_pools[settings.pool]
        # Each variable's files or folders on the worker.
        self._sources: dict[str, list[Path]] = {}
        self._profile = "default"
        self._copied: dict[Path, int] = {}

    def placed(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """The variables as the sandbox needs them. A path that the worker lacks stays as it is."""
        env = {**self._implied(inherited), **inherited}
        self._profile = env.get("AWS_PROFILE", "default")
        named = {name: Path(env[name]) for name in variables.FILES if name in env}
        self._sources = {name: [path.absolute()] for name, path in _present(named).items()}
        listed = filter(os.path.isdir, env.get(variables.CA_FOLDERS, "").split(os.pathsep))
        if folders := [Path(each).absolute() for each in listed]:
            self._sources[variables.CA_FOLDERS] = folders
        for name in self._sources:
            env[name] = os.pathsep.join(str(target) for _, target in self._targets(name))
        return env

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[None]:
        """The copies follow their originals until the block ends."""

        async def follow() -> None:
            while True:
                await asyncio.sleep(_COPY_AGAIN_SECONDS)
                try:
                    await self.refresh()
                except AgentError as error:
                    _logger.warning("%s", error)

        following = asyncio.create_task(follow())
        try:
            await self.refresh()
            yield
        finally:
            following.cancel()
            await asyncio.wait([following])
            self._copied.clear()

    async def refresh(self) -> None:
        if self._sources:
            self._mask.add(*await asyncio.to_thread(self._copy))

    def _implied(self, env: Mapping[str, str]) -> dict[str, str]:
        """What a cloud's library finds in the user's home, which is not the agent's."""
        settings = self._settings
        found: dict[str, str] = {}
        if self._pool.env is None:
            lent = variables.lent_clouds(env, settings.payload_store)
            if variables.BEDROCK in lent and not env.get("AWS_ACCESS_KEY_ID"):
                found |= _AWS_FILES
            if variables.VERTEX in lent:
                found["GOOGLE_APPLICATION_CREDENTIALS"] = _GOOGLE_FILE
        paths = {name: Path.home() / path for name, path in found.items()}
        return {name: str(path) for name, path in _present(paths).items()}

    def _targets(self, name: str) -> Iterator[tuple[Path, Path]]:
        for number, source in enumerate(self._sources[name]):
            copy = self._home / INHERITED / f"{name.lower()}-{number}" / source.name
            yield source, source if self._is_shown(source) else copy

    def _is_shown(self, path: Path) -> bool:
        is_systems = _SYSTEMS_AUTHORITIES in (path, path.parent) and not path.is_symlink()
        return self._pool.sandbox == "local" or (self._pool.confines and is_systems)

    def _copy(self) -> list[str]:
        """Gives the secrets that the files hold."""
        secrets: list[str] = []
        for name in list(self._sources):
            is_copied = not all(map(self._is_shown, self._sources[name]))
            if not (is_copied or name in variables.CREDENTIAL_FILES):
                continue
            try:
                for target, data in self._contents(name):
                    if name in variables.CREDENTIAL_FILES:
                        secrets += _secrets(name, data.decode("utf-8-sig", "replace"))
                    if target.is_relative_to(self._home) and self._copied.get(target) != hash(data):
                        linkless.replace(self._home, target, data)
                        self._copied[target] = hash(data)
            except (OSError, ValueError, configparser.Error) as error:
                # The others' messages quote the file.
                why = error if isinstance(error, OSError) else "it is not in its usual format"
                message = (
                    f"The agent cannot be given the file that the worker's {name} names: {why}. "
                    "Mend the file, or unset the variable."
                )
                raise AgentError(Code.SANDBOX_FAILED, message) from None
        return secrets

    def _contents(self, name: str) -> Iterator[tuple[Path, bytes]]:
        for source, target in self._targets(name):
            if name == variables.CA_FOLDERS:
                for each in source.iterdir():
                    if _HASHED.fullmatch(each.name) and each.is_file():
                        yield target / each.name, _read(each)
            elif name in _AWS_FILES:
                yield target, self._one_profile(name)
            else:
                yield target, _read(source)

    def _one_profile(self, name: str) -> bytes:
        """One of AWS's files, with only the chosen profile and those whose keys it uses."""
        files = {each: _ini(self._sources[each][0]) for each in _AWS_FILES if each in self._sources}
        wanted = [self._profile]
        for profile in wanted:
            for file in files.values():
                for section in (profile, f"profile {profile}"):
                    source = file.get(section, "source_profile", fallback=profile)
                    wanted += [source] if source not in wanted else []
        for section in files[name].sections():
            if section.removeprefix("profile ") not in wanted:
                files[name].remove_section(section)
        files[name].write(text := io.StringIO())
        return text.getvalue().encode()


def _present(paths: Mapping[str, Path]) -> dict[str, Path]:
    # `Path.is_file` raises where the worker may not look.
    return {name: path for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(data := file.read(_FILE_BYTES + 1)) > _FILE_BYTES:
            raise OSError(f"{path} is over {_FILE_BYTES // MIB} MiB")
    return data


def _ini(path: Path) -> configparser.RawConfigParser:
    parsed = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    parsed.read_string(_read(path).decode("utf-8-sig"))
    return parsed


def _secrets(name: str, text: str) -> list[str]:
    if name in _AWS_FILES:
        fields = re.findall(r"^(\w+) = (.*)", text, re.MULTILINE)
    elif name == "GOOGLE_APPLICATION_CREDENTIALS":
        pairs = re.findall(r'"(\w+)"\s*:\s*("(?:[^"\\]|\\.)*")', text)
        fields = [(field, json.loads(value)) for field, value in pairs]
    else:
        return [text]
    return [value for field, value in fields if _SECRET_FIELD.fullmatch(field)]
