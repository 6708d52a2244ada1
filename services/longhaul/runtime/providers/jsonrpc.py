"""Speaks JSON-RPC, one frame a line, with an agent on its standard streams."""

import asyncio
import contextlib
import itertools
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

from longhaul.extensions.agents import AgentError
from longhaul.extensions.sandboxes import Process
from longhaul.runtime import scrub
from longhaul.runtime.masking import SECRET_CHARS, SECRET_NAME
from longhaul_contracts import limits
from longhaul_contracts.errors import Code

Json = dict[str, Any]
# Takes a method and its params. Calls start in the order of the frames.
Handler = Callable[[str, Json], Awaitable[Any]]

LINE_BYTES = 32 * limits.MIB
METHOD_NOT_FOUND, INVALID_PARAMS, INTERNAL_ERROR = -32601, -32602, -32603

_GREETING_LINES = 10
_OPEN_REQUESTS = 256
_READ_BYTES = 256 * limits.KIB
_STDERR_BYTES = 64 * limits.KIB
_QUOTED_CHARS = 1000
_GARBAGE_CHARS = 200
_EXIT_SECONDS = 2
_ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


class RpcError(Exception):
    """An error response: raised by `Peer.request`, or by a handler in order to send one."""

    def __init__(self, code: Any, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


@contextlib.asynccontextmanager
async def connect(
    process: Process,
    title: str,
    env: Mapping[str, str],
    on_request: Handler,
    on_notification: Handler,
) -> AsyncIterator["Peer"]:
    """`title` names the agent in errors, which quote none of the secrets in `env`.

    Nothing more is read while `on_notification` runs, so it must not wait for a response. Each
    `on_request` has a task of its own. An exception from either ends the peer, except for an
    `RpcError` from `on_request`.
    """
    peer = Peer(process, title, env, on_request, on_notification)
    try:
        yield peer
    finally:
        await peer.close()


class Peer:
    def __init__(
        self,
        process: Process,
        title: str,
        env: Mapping[str, str],
        on_request: Handler,
        on_notification: Handler,
    ) -> None:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        self._stdin, self._stdout, self._stderr = process.stdin, process.stdout, process.stderr
        self._process, self._title, self._env = process, title, env
        self._on_request, self._on_notification = on_request, on_notification
        # Its result is what every waiter then raises: an `AgentError`, or a handler's exception.
        self.ended: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._stderr_tail = b""
        self._stderr_reader = asyncio.create_task(self._read_stderr())
        self._reader = asyncio.create_task(self._read())

    async def request(self, method: str, params: Any = None, seconds: float | None = None) -> Any:
        """Returns once all that came before the response is handled. A timeout ends the peer."""
        request_id = next(self._ids)
        response = self._waiting[request_id] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(seconds):
                await self._send({"id": request_id, **_call(method, params)})
                await self._unless_ended(response)
        except TimeoutError:
            self.end(self.failure(f"did not answer {method} within {seconds:g} s"))
        finally:
            del self._waiting[request_id]
        if not response.done():
            raise self.ended.result()
        match response.result():
            case {"error": dict(error)}:
                raise RpcError(error.get("code"), str(error.get("message")), error.get("data"))
            case {"error": error} if error is not None:
                raise RpcError(None, str(error))
        return response.result().get("result")

    async def notify(self, method: str, params: Any = None) -> None:
        """Does nothing once the peer has ended."""
        await self._send(_call(method, params))

    def failure(self, what: str) -> AgentError:
        """An error that says what the agent did, with the tail of its standard error."""
        message = f"{self._title} {what}. Send the prompt again; if this repeats, "
        message += "run `longhaul doctor`."
        if tail := self.redacted(self._stderr_tail.decode(errors="replace")).strip():
            message += f" It last wrote: {tail[-_QUOTED_CHARS:]}"
        return AgentError(Code.AGENT_FAILED, message, retryable=True)

    def redacted(self, text: str) -> str:
        """For a text that is about to be cut, since half a secret would not be masked later."""
        for name, value in self._env.items():
            if SECRET_NAME.search(name) and len(value) >= SECRET_CHARS:
                text = text.replace(value, f"${{{name}}}")
        return text

    def end(self, error: Exception) -> None:
        """Wakes every waiter with the error. Only the first cause counts."""
        if not self.ended.done():
            self.ended.set_result(error)

    async def close(self) -> None:
        """Cancels the handlers, so an open request of the agent's gets no response."""
        self.end(self.failure("was stopped"))
        tasks = [self._reader, self._stderr_reader, *self._serving]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _unless_ended(self, future: asyncio.Future[Any]) -> None:
        await asyncio.wait([future, self.ended], return_when=asyncio.FIRST_COMPLETED)

    async def _send(self, frame: Json) -> None:
        # The reader is the one to report an agent that has gone.
        if self.ended.done() or self._stdin.is_closing():
            return
        self._stdin.write(json.dumps({"jsonrpc": "2.0", **frame}).encode() + b"\n")
        if self._stdin.transport.get_write_buffer_size():
            draining = asyncio.create_task(self._drain())
            try:
                await self._unless_ended(draining)
            finally:
                draining.cancel()

    async def _drain(self) -> None:
        with contextlib.suppress(ConnectionError):
            await self._stdin.drain()

    async def _read(self) -> None:
        try:
            what = await self._follow()
            # Standard error has a pipe of its own, and may lag.
            await asyncio.wait([self._stderr_reader], timeout=0.1)
            self.end(self.failure(what))
        except Exception as error:
            self.end(error)

    async def _follow(self) -> str:
        """Handles frames for as long as it can, and then says what the agent did."""
        buffer, greetings_left = bytearray(), _GREETING_LINES
        while data := await self._stdout.read(_READ_BYTES):
            for number, piece in enumerate(data.split(b"\n")):
                if number:
                    line, buffer = buffer, bytearray()
                    if frame := _parse(line):
                        greetings_left = 0
                        await self._take(frame)
                    elif line.strip() and (greetings_left := greetings_left - 1) < 0:
                        quoted = self.redacted(line.decode(errors="replace"))[:_GARBAGE_CHARS]
                        return f"printed {quoted!r} in place of JSON-RPC"
                buffer += piece
                if len(buffer) > LINE_BYTES:
                    return f"sent a line of more than {LINE_BYTES // limits.MIB} MiB"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EXIT_SECONDS):
                await self._process.wait()
        code = self._process.returncode
        return "closed its output" if code is None else f"exited with {code}"

    async def _take(self, frame: Json) -> None:
        if self.ended.done():
            raise self.ended.result()
        params = frame["params"] if isinstance(frame.get("params"), dict) else {}
        match frame:
            case {"method": str(method), "id": request_id}:
                if len(self._serving) >= _OPEN_REQUESTS:
                    raise self.failure(f"has more than {_OPEN_REQUESTS} requests open")
                task = asyncio.create_task(self._serve(request_id, method, params))
                self._serving.add(task)
                task.add_done_callback(self._serving.discard)
                # Lets the handler start before a later frame is handled.
                await asyncio.sleep(0)
            case {"method": str(method)}:
                await self._on_notification(method, params)
            case {"id": int(request_id)} if request_id in self._waiting:
                if not self._waiting[request_id].done():
                    self._waiting[request_id].set_result(frame)

    async def _serve(self, request_id: Any, method: str, params: Json) -> None:
        try:
            await self._send({"id": request_id, "result": await self._on_request(method, params)})
        except RpcError as error:
            refusal = {"code": error.code, "message": error.message}
            await self._send({"id": request_id, "error": refusal})
        except Exception as error:
            self.end(error)

    async def _read_stderr(self) -> None:
        while data := await self._stderr.read(_STDERR_BYTES):
            self._stderr_tail = (self._stderr_tail + data)[-_STDERR_BYTES:]


def _call(method: str, params: Any) -> Json:
    return {"method": method} if params is None else {"method": method, "params": params}


def _parse(line: bytearray) -> Json | None:
    try:
        value = json.loads(line.decode(errors="replace"))
    except (RecursionError, ValueError):
        return None
    if _ESCAPED_SURROGATE.search(line):
        value = scrub.data(value)
    match value:
        case {"method": str()} | {"id": _, "result": _} | {"id": _, "error": _}:
            return dict(value)
    return None
