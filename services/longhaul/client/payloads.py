"""Stores and fetches a session's payloads, by grant and over HTTP."""

import asyncio
import contextlib
import http.client
import io
import json
import shutil
import urllib.error
import urllib.request
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from nats.aio.client import Client as Nats

from longhaul.client.asking import ask, patiently
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal
from longhaul_contracts.model import Stored
from longhaul_contracts.requests import Grant, GrantRequest, Upload
from longhaul_contracts.subjects import SessionKey

_SILENCE_SECONDS = 30
_CODES = {404: Code.UNKNOWN_PAYLOAD, 422: Code.PAYLOAD_MISMATCH, 507: Code.STORAGE_FAILED}


class Payloads:
    def __init__(self, connection: Nats) -> None:
        self._nats = connection
        self._opener = urllib.request.build_opener()

    async def put(self, session: SessionKey, data: bytes) -> Stored:
        return await self.put_file(session, io.BytesIO(data))

    async def get(self, session: SessionKey, stored: Stored) -> bytes:
        file = io.BytesIO()
        await self.get_file(session, stored, file)
        return file.getvalue()

    async def put_file(self, session: SessionKey, file: IO[bytes]) -> Stored:
        stored = await asyncio.to_thread(Stored.of, file)
        upload = Upload(sha256=stored.sha256, byte_size=stored.byte_size)
        grant = await ask(self._nats, session.subject("grant"), GrantRequest(put=upload), Grant)
        await asyncio.to_thread(self._upload, grant, file, stored.byte_size)
        return stored

    async def get_file(self, session: SessionKey, stored: Stored, file: IO[bytes]) -> None:
        """Replaces the file's content with the payload, checked against its size and hash."""
        grant = await ask(self._nats, session.subject("grant"), GrantRequest(get=stored.ref), Grant)
        await asyncio.to_thread(self._download, grant, file)
        if await asyncio.to_thread(Stored.of, file) != stored:
            raise Refusal(Code.PAYLOAD_MISMATCH, f"The payload {stored.ref} is damaged.")

    def _upload(self, grant: Grant, file: IO[bytes], size: int) -> None:
        headers = {**grant.headers, "Content-Length": str(size)}
        with self._open(urllib.request.Request(grant.url, file, headers, method="PUT")):
            pass

    def _download(self, grant: Grant, file: IO[bytes]) -> None:
        file.seek(0)
        file.truncate()
        with self._open(urllib.request.Request(grant.url, headers=grant.headers)) as response:
            shutil.copyfileobj(response, file)
            if response.length:
                raise http.client.IncompleteRead(b"", response.length)

    @contextlib.contextmanager
    def _open(self, request: urllib.request.Request) -> Iterator[Any]:
        try:
            with self._opener.open(request, timeout=_SILENCE_SECONDS) as response:
                yield response
        except urllib.error.HTTPError as error:
            if code := _CODES.get(error.code):
                with contextlib.suppress(ValueError, KeyError):
                    message = json.loads(error.read(limits.ERROR_BODY_BYTES))["message"]
                    raise Refusal(code, message) from None
            # A proxy's 404 says nothing about a payload, and an expired grant can be had again.
            raise Refusal(Code.UNAVAILABLE, f"The payload service answered {error.code}.") from None
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as e:
            detail = f"The payload service at {request.host} cannot be reached: {e}"
            raise Refusal(Code.UNAVAILABLE, detail) from e


class SessionPayloads:
    """One session's payloads as files, through an outage of `patience_seconds` or of any length."""

    def __init__(
        self, payloads: Payloads, session: SessionKey, patience_seconds: float | None = None
    ) -> None:
        self._payloads = payloads
        self._session = session
        self._patience = patience_seconds

    async def put(self, file: IO[bytes]) -> Stored:
        return await patiently(
            partial(self._payloads.put_file, self._session, file), self._patience
        )

    async def get(self, stored: Stored, file: IO[bytes]) -> None:
        await patiently(
            partial(self._payloads.get_file, self._session, stored, file), self._patience
        )
