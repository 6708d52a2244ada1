"""Payloads in a folder or a bucket, each at `tenant/session/sha256`."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterable
from pathlib import Path

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError
from obstore.store import LocalStore, from_url

from longhaul.settings import BadSettings
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.subjects import SessionKey

# No tenant's name holds a dot.
_GRANT_KEY = "grants.key"
_PARTS_AT_ONCE = 2


class Store:
    def __init__(self, location: str) -> None:
        try:
            local = "://" not in location
            self._objects = LocalStore(location, mkdir=True) if local else from_url(location)
        except (BaseError, OSError, ValueError) as error:
            raise BadSettings(f"payload_store cannot be opened: {_reason(error)}") from None

    async def grant_key(self) -> bytes:
        """Kept beside the payloads, so that every replica signs alike with nothing to configure."""
        objects = self._objects
        try:
            try:
                await obstore.head_async(objects, _GRANT_KEY)
            except FileNotFoundError:
                with contextlib.suppress(AlreadyExistsError):
                    key = secrets.token_bytes(32)
                    await obstore.put_async(objects, _GRANT_KEY, key, mode="create")
                    await self._sync(_GRANT_KEY)
            return bytes(await (await obstore.get_async(objects, _GRANT_KEY)).bytes_async())
        except (BaseError, OSError) as error:
            raise OSError(f"payload_store cannot be used: {_reason(error)}") from None

    async def put(
        self, session: SessionKey, sha256: str, size: int, chunks: AsyncIterable[bytes]
    ) -> None:
        """If `chunks` raises, the upload is aborted and nothing appears in the store."""
        path = _path(session, sha256)
        try:
            await obstore.put_async(self._objects, path, chunks, max_concurrency=_PARTS_AT_ONCE)
            await self._sync(path)
        except (BaseError, OSError, ValueError) as error:
            raise Refusal(Code.STORAGE_FAILED, f"Cannot store it: {_reason(error)}") from error

    async def get(self, session: SessionKey, sha256: str) -> tuple[int, AsyncIterable[bytes]]:
        try:
            found = await obstore.get_async(self._objects, _path(session, sha256))
        except FileNotFoundError:
            raise Refusal(Code.UNKNOWN_PAYLOAD, "The session has no such payload.") from None
        except (BaseError, OSError) as error:
            raise Refusal(Code.UNAVAILABLE, f"Cannot read it: {_reason(error)}") from error
        return found.meta["size"], (bytes(each) async for each in found.stream(limits.MIB))

    async def _sync(self, path: str) -> None:
        """An event is about to name this file, and obstore leaves it in the page cache."""
        if isinstance(self._objects, LocalStore) and (root := self._objects.prefix):
            await asyncio.to_thread(_fsync, [root / path, *map(root.joinpath, Path(path).parents)])


def _path(session: SessionKey, sha256: str) -> str:
    return f"{session.tenant}/{session.token}/{sha256}"


def _fsync(paths: list[Path]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0]
