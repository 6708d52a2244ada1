"""The HTTP proxy that all of a confined agent's traffic passes.

A tunnel's bytes are passed on unread, unless its host may be sent a secret. Then the proxy ends the
agent's TLS itself, and puts the secret in the place of its placeholder in each request's headers.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

import h11
from anyio.streams.tls import TLSStream

from longhaul.runtime.network import secrets, streams
from longhaul.runtime.network.certificates import CertificateAuthority
from longhaul.runtime.network.dialer import Dialer, Route
from longhaul.runtime.network.http import Peer, ProxyError
from longhaul.runtime.network.rules import Target
from longhaul.runtime.network.secrets import Redactor, Secrets
from longhaul.runtime.network.streams import Stream

# Whether a host that has no secret yet may come to have one while a connection to it lasts.
Expects = Callable[[Target], Awaitable[bool]]

_TLS_HANDSHAKE = b"\x16"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
# How long a client is given to speak first, before its protocol is taken not to be HTTP.
_FIRST_WORD_SECONDS = 10
_NOT_PASSED_UP = (b"host", b"proxy-authorization", b"proxy-connection")


class Proxy:
    def __init__(self, dialer: Dialer, known: Secrets, authority: CertificateAuthority) -> None:
        self._dialer, self._secrets, self.authority = dialer, known, authority

    async def serve(self, expects: Expects, stream: Stream) -> None:
        """A client that knows it for a proxy."""
        agent = Peer(stream, h11.SERVER)
        async with _answering(agent):
            request = await agent.receive()
            if isinstance(request, h11.Request) and request.method == b"CONNECT":
                await agent.receive()
                target = _target_of(f"//{request.target.decode('latin-1')}")
                route = await self._dialer.open(target)
                async with route.stream:
                    await agent.send(h11.Response(status_code=200, reason=b"OK", headers=[]))
                    await self._carry(agent.rest(), target, route.stream, expects)
            else:
                await self._relay(agent, request, None)

    async def forward(self, target: Target, expects: Expects, stream: Stream) -> None:
        """A client that takes it for the target."""
        async with _answering(Peer(stream, h11.SERVER)):
            route = await self._dialer.open(target)
            async with route.stream:
                await self._carry(stream, target, route.stream, expects)

    async def _carry(self, agent: Stream, target: Target, host: Stream, expects: Expects) -> None:
        first = b""
        if self._secrets.of(target, is_tls=True) or await expects(target):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_WORD_SECONDS):
                    first = await streams.read(agent)
        agent, is_tls = streams.prefixed(agent, first), first.startswith(_TLS_HANDSHAKE)
        if not (is_tls or first.partition(b"\r\n")[0].endswith(b" HTTP/1.1")):
            await streams.splice(agent, host)
            return
        await host.aclose()
        if is_tls:
            context = await asyncio.to_thread(self.authority.context_for, target.host)
            agent = await TLSStream.wrap(
                agent, server_side=True, ssl_context=context, standard_compatible=False
            )
        async with _answering(peer := Peer(agent, h11.SERVER)):
            await self._relay(peer, await peer.receive(), (target, "https" if is_tls else "http"))

    async def _relay(
        self, agent: Peer, request: h11.Event | None, fixed: tuple[Target, str] | None
    ) -> None:
        """Each request goes to the `fixed` host, or else to the one in its URL."""
        async with contextlib.AsyncExitStack() as connection:
            connected = None
            while isinstance(request, h11.Request):
                (target, scheme), path = _destination(request, fixed)
                if connected != (target, scheme):
                    await connection.aclose()
                    route = await self._dialer.open(target, scheme)
                    host = Peer(await connection.enter_async_context(route.stream), h11.CLIENT)
                upward, placeholders = self._rewritten(request, target, scheme, path, route)
                await _exchange(agent, host, upward, placeholders)
                if agent.state.our_state is h11.SWITCHED_PROTOCOL:
                    await streams.splice(agent.rest(), host.rest())
                if not (agent.start_again() and host.start_again()):
                    return
                connected = target, scheme
                request = await _next_request(agent, host)

    def _rewritten(
        self, request: h11.Request, target: Target, scheme: str, path: str, route: Route
    ) -> tuple[h11.Request, dict[bytes, bytes]]:
        """Also gives what is to stand for each secret in the answer."""
        given = [e for e in request.headers.raw_items() if e[0].lower() not in _NOT_PASSED_UP]
        usable = self._secrets.of(target, is_tls=scheme == "https")
        headers, swapped = secrets.filled_in(given, usable, path.partition("?")[0])
        if swapped:  # An answer that is compressed could not be searched.
            headers = [each for each in headers if each[0].lower() != b"accept-encoding"]
            headers.append((b"Accept-Encoding", b"identity"))
        # A server that many sites share would pass the secret to whichever this header names.
        authority = str(target).removesuffix(_DEFAULT_PORTS[scheme])
        headers = [(b"Host", authority.encode()), *headers, *(route.proxy_headers or ())]
        path = path if route.proxy_headers is None else f"http://{authority}{path}"
        try:
            upward = h11.Request(
                method=request.method, target=path.encode("latin-1"), headers=headers
            )
        except h11.LocalProtocolError:  # Its text would quote the secret.
            raise ProxyError(400, "The credential's value is not fit for a header.") from None
        return upward, {
            real: other if len(other) == len(real) else b"*" * len(real)
            for real, other in swapped.items()
        }


async def _exchange(
    agent: Peer, host: Peer, request: h11.Request, placeholders: dict[bytes, bytes]
) -> None:
    """A host may answer before it has the whole request, as when it refuses an upload."""

    async def upload() -> None:
        with contextlib.suppress(*streams.ERRORS):
            while isinstance(event := await agent.receive(), h11.Data):
                await host.send(event)
            await host.send(h11.EndOfMessage())

    await host.send(request)
    async with asyncio.TaskGroup() as tasks:
        uploading = tasks.create_task(upload())
        await _pass_down(agent, host, placeholders)
        uploading.cancel()


async def _pass_down(agent: Peer, host: Peer, placeholders: dict[bytes, bytes]) -> None:
    redactor = Redactor(placeholders, is_success=False)
    while True:
        match event := await host.receive():
            case h11.Response() | h11.InformationalResponse():
                redactor = Redactor(placeholders, is_success=event.status_code < 300)
                headers = [
                    (name, redactor.whole(value)) for name, value in event.headers.raw_items()
                ]
                if event.http_version != b"1.1":
                    headers.append((b"Connection", b"close"))
                reason = redactor.whole(event.reason)
                await agent.send(
                    type(event)(status_code=event.status_code, reason=reason, headers=headers)
                )
                if event.status_code == 101:
                    return
            case h11.Data():
                await agent.send(
                    h11.Data(data=redactor.part(event.data) if placeholders else event.data)
                )
            case _:
                if rest := redactor.end():
                    await agent.send(h11.Data(data=rest))
                await agent.send(h11.EndOfMessage())
                return


async def _next_request(agent: Peer, host: Peer) -> h11.Event | None:
    """None if the host hangs up first, which the agent must see as it would without a proxy."""
    async with asyncio.TaskGroup() as tasks:
        asking = tasks.create_task(agent.receive())
        leaving = tasks.create_task(streams.read(host.stream))
        done, waiting = await asyncio.wait([asking, leaving], return_when=asyncio.FIRST_COMPLETED)
        for each in waiting:
            each.cancel()
    return None if leaving in done else asking.result()


def _destination(
    request: h11.Request, fixed: tuple[Target, str] | None
) -> tuple[tuple[Target, str], str]:
    url = request.target.decode("latin-1")
    if fixed and url.startswith("/"):
        return fixed, url
    if fixed or not url.lower().startswith(("http://", "https://")):
        raise ProxyError(400, "The request's target is not one that this proxy takes.")
    target, parts = _target_of(url), urlsplit(url)
    rest = url[len(f"{parts.scheme}://{parts.netloc}") :]
    return (target, parts.scheme), rest if rest.startswith("/") else f"/{rest}"


def _target_of(url: str) -> Target:
    try:
        return Target.of(url)
    except ValueError:
        raise ProxyError(400, "The request does not name a host and a port.") from None


@contextlib.asynccontextmanager
async def _answering(agent: Peer) -> AsyncIterator[None]:
    """Tells the agent why it is not served, if no answer has begun."""
    why = None
    try:
        yield
    except* ProxyError as raised:
        why = next(each for each in raised.exceptions if isinstance(each, ProxyError))
    except* h11.ProtocolError:
        is_agents = agent.state.their_state is h11.ERROR
        why = ProxyError(400 if is_agents else 502, "The exchange broke off, or was not HTTP/1.1.")
    if why and agent.state.our_state in (h11.IDLE, h11.SEND_RESPONSE):
        with contextlib.suppress(h11.LocalProtocolError):  # An answer to HEAD has no body.
            await agent.refuse(why)
