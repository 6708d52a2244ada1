"""What longhaul relies on nats-py for, and has had to mend."""

import asyncio
import contextlib
import json
import socket
from urllib.parse import urlsplit

import nats.errors
import pytest
from nats.js import api

from longhaul.bus.connection import connect
from longhaul.runtime.system import pipes
from longhaul.settings import BadSettings, Settings
from longhaul.transport import nats_client
from longhaul.transport.nats_client import NatsClient
from tests.installation import eventually


class Cable:
    """Leads to the shared server, until it is stalled or cut."""

    def __init__(self, nats_url):
        self._target, self._writers = urlsplit(nats_url), []
        self.flowing = asyncio.Event()
        self.flowing.set()
        self.rewrite = lambda data: data

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        login, port = self._target.netloc.split("@")[0], self._server.sockets[0].getsockname()[1]
        self.url = f"nats://{login}@127.0.0.1:{port}"
        return self

    async def __aexit__(self, *_):
        self.cut()

    def cut(self):
        self._server.close()
        for writer in self._writers:
            writer.transport.abort()
        self.flowing.set()

    async def _join(self, reader, writer):
        answers, onward = await asyncio.open_connection(self._target.hostname, self._target.port)
        self._writers += writer, onward
        await asyncio.gather(self._carry(reader, onward), self._carry(answers, writer))

    async def _carry(self, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while await self.flowing.wait() and (data := await reader.read(2**16)):
                await pipes.send(writer, self.rewrite(data))


@pytest.fixture
async def cable(nats_url):
    async with Cable(nats_url) as cable:
        yield cable


@pytest.fixture
async def connection(cable, monkeypatch):
    monkeypatch.setattr(nats_client, "_CLOSE_SECONDS", 0.1)
    connection = NatsClient()
    await connection.connect(cable.url, max_reconnect_attempts=-1, reconnect_time_wait=0.05)
    yield connection
    await connection.close()


async def flood(connection):
    while True:
        await connection.publish("nobody", bytes(2**19))


async def test_a_flush_returns_after_the_server_has_handled_what_came_before(connection, cable):
    carried = bytearray()
    cable.rewrite = lambda data: carried.extend(data) or data
    await connection.subscribe("echo")
    await connection.publish("echo")
    await connection.flush()
    assert carried.index(b"PUB echo") < carried.index(b"PING")
    assert connection.stats["in_msgs"] == 1


async def test_a_flush_fails_while_the_server_is_away(connection, cable):
    cable.cut()
    await eventually(lambda: connection.is_reconnecting)
    with pytest.raises(nats.errors.ConnectionReconnectingError):
        await connection.flush()


async def test_a_connection_that_is_lost_in_its_handshake_is_made_again(connection, monkeypatch):
    greeted, lost = connection._process_info, []

    async def lose(*args, **options):
        await greeted(*args, **options)
        if not lost:
            lost.append(connection._transport._io_writer)
            lost[0].transport.abort()
            await lost[0].wait_closed()

    monkeypatch.setattr(connection, "_process_info", lose)
    await connection.force_reconnect()
    await eventually(lambda: lost and connection.is_connected)
    await connection.flush()


async def test_closing_while_the_server_is_away_drops_what_was_buffered(connection, cable):
    cable.cut()
    await eventually(lambda: connection.is_reconnecting)
    await connection.publish("nobody", b"late")
    await connection.close()
    assert connection.is_closed


async def test_closing_sends_what_was_buffered(connection, cable):
    carried = bytearray()
    cable.rewrite = lambda data: carried.extend(data) or data
    await connection.publish("nobody", b"last word")
    await connection.close()
    await eventually(lambda: b"last word" in carried)


async def test_a_stalled_server_holds_up_neither_a_timeout_nor_closing(connection, cable):
    cable.flowing.clear()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.3):
            await flood(connection)
    with pytest.raises(nats.errors.TimeoutError):
        await connection.request("nobody", bytes(2**20), timeout=0.05)
    with pytest.raises(nats.errors.FlushTimeoutError):
        await connection.flush(0.05)
    await connection.close()
    assert connection.is_closed


async def test_connecting_can_be_cancelled_at_any_moment():
    async def ignore(_):
        pass

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"nats://127.0.0.1:{deaf.getsockname()[1]}"
        for steps in range(12):
            connecting = asyncio.create_task(
                NatsClient().connect(url, error_cb=ignore, max_reconnect_attempts=-1)
            )
            for _ in range(steps):
                await asyncio.sleep(0)
            connecting.cancel()
            await asyncio.wait([connecting], timeout=10)
            assert connecting.cancelled()


@pytest.mark.parametrize(
    ("subject", "headers"),
    [
        (b"odd.\xff", b"NATS/1.0\r\n\r\n"),
        (b"odd.status", b"NATS/1.0 \xff\r\n\r\n"),
        (b"odd.description", b"NATS/1.0 100 \xff\r\n\r\n"),
        (b"odd.short", b"NATS"),
    ],
)
async def test_a_message_that_is_not_text_is_delivered(connection, nats_url, subject, headers):
    subscription = await connection.subscribe("odd.*")
    await connection.flush()
    url = urlsplit(nats_url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    login = {"user": url.username, "pass": url.password, "verbose": False, "headers": True}
    writer.write(b"CONNECT %b\r\n" % json.dumps(login).encode())
    writer.write(b"HPUB %b %d %d\r\n" % (subject, len(headers), len(headers) + 2))
    writer.write(headers + b"{}\r\nPING\r\n")
    await reader.readuntil(b"PONG")
    writer.close()
    assert (await subscription.next_msg(10)).data == b"{}"


async def test_headers_count_towards_a_message_s_size(connection):
    with pytest.raises(nats.errors.MaxPayloadError):
        await connection.request("nobody", bytes(connection.max_payload), headers={"a": "b"})
    await connection.flush()
    assert connection.is_connected
    assert not connection._resp_map


async def test_headers_are_written_and_read_as_nats_py_does(connection, nats_url):
    given = {"Plain": "a: b", "lines": " a\r\nInjected: b\n", "Empty": "", "X-Text": "é\u2028é"}
    given[api.Header.MSG_ID] = "1"
    async with await nats.connect(nats_url) as plain:
        subscriptions = []
        for each in plain, connection:
            subscriptions.append(await each.subscribe("headed"))
            await each.flush()
            await each.flush()  # nats-py's first ping may overtake the subscription.
        for each in plain, connection:
            await each.publish("headed", b"body", headers=given)
            with pytest.raises(nats.errors.BadHeaderError):
                await each.publish("headed", headers={"a\r\nb": "c"})
        expected = given | {"lines": "a  Injected: b"}
        for subscription in subscriptions * 2:
            message = await subscription.next_msg(10)
            assert (message.headers, message.data) == (expected, b"body")


async def test_a_service_refuses_a_server_whose_messages_are_too_small(cable):
    cable.rewrite = lambda data: data.replace(b'"max_payload":1048576', b'"max_payload":262144')
    with pytest.raises(BadSettings, match="max_payload is 262,144 bytes"):
        async with connect(Settings(nats_url=cable.url), "binder"):
            pass


async def test_a_service_outlasts_a_connection_that_is_lost_as_it_starts(nats_url):
    async with connect(Settings(nats_url=nats_url), "test") as bus:
        heard = await bus.nats.subscribe("walrus")
        await bus.round_trip()
        await bus.nats._flush_pending(force_flush=True)
        # As under TLS, where the reader learns of a loss well after the writer.
        bus.nats._transport._io_writer.is_closing = lambda: True
        asyncio.get_running_loop().call_later(0.1, bus.nats._abort)
        await bus.round_trip()
        await bus.nats.publish("walrus", b"hello")
        assert (await heard.next_msg(30)).data == b"hello"
