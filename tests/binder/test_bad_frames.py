import asyncio
import json
from urllib.parse import urlsplit

import pytest

from tests.installation import eventually
from tests.product import command, payloads, prompt

DEEP = json.loads('{"a":' * 70 + "1" + "}" * 70)
BAD = [
    (b"{", "frame.rejected", "invalid-frame", "frame"),
    (b"", "frame.rejected", "invalid-frame", "frame"),
    (b"\xff\xfe", "frame.rejected", "invalid-frame", "UTF-8"),
    (b"[]", "frame.rejected", "invalid-frame", "object"),
    (b"[" * 100_000, "frame.rejected", "invalid-frame", "nested"),
    (b"x" * 200_000, "frame.rejected", "frame-too-large", "131,072"),
    ({"kind": ["command"]}, "frame.rejected", "invalid-frame", "kind"),
    (command(7), "frame.rejected", "invalid-frame", "commandId"),
    (command("\ud800"), "frame.rejected", "invalid-frame", "commandId"),
    ({**command("a"), "colour": 1}, "command.ack", "invalid-command", "colour"),
    ({**command("b"), "commandSeq": "1"}, "command.ack", "invalid-command", "commandSeq"),
    (command("c", {**prompt(), "prompt": 5}), "command.ack", "invalid-command", "body.prompt"),
    (command("d", {**prompt(), "user": None}), "command.ack", "invalid-command", "body.user"),
    (command("e", prompt("\ud83d")), "command.ack", "invalid-command", "body.prompt"),
    (
        command("f", {**prompt(), "extensions": DEEP}),
        "command.ack",
        "invalid-command",
        "extensions",
    ),
    (command("g", prompt("x" * 200_000)), "command.ack", "frame-too-large", "131,072"),
    (command("h", {**prompt(), "\ud83d" * 300: 1}), "command.ack", "invalid-command", "body"),
]


@pytest.fixture(autouse=True)
async def _bound(installation, product):
    await installation.start("binder", "journal")
    await product.bind()


async def nothing_left_to_deliver(product):
    consumer = await product.nats.jetstream().consumer_info("LONGHAUL_default_CMD", "binder")
    assert consumer.delivered.consumer_seq == consumer.delivered.stream_seq
    return consumer.num_pending == consumer.num_ack_pending == 0


async def test_each_bad_frame_is_answered_once_with_the_field_at_fault(product):
    for frame, kind, code, field in BAD:
        answer = await product.send(frame)
        assert (answer["kind"], answer["errorCode"]) == (kind, f"longhaul.{code}")
        assert field in answer["detail"]
    await eventually(lambda: nothing_left_to_deliver(product))
    assert payloads(await product.log(), "supervisor.command.received") == []


async def test_bad_frames_in_a_batch_do_not_touch_another_session(product):
    await product.bind("good")
    bad = [product.publish(frame) for frame, *_ in BAD]
    await asyncio.gather(*bad[:8], product.publish(command("c"), "good"), *bad[8:])
    assert (await product.answer("good"))["status"] == "received"


async def test_nul_and_line_separators_are_kept_as_they_came(product):
    text = "a\0b\u2028c\r\n"
    await product.send(command(text, prompt(text)))
    [received] = payloads(await product.log(), "supervisor.command.received")
    assert (received["commandId"], received["body"]["prompt"]) == (text, text)


async def test_a_subject_that_names_no_session_is_rejected(product):
    for token in "a.b", "h=12", "x" * 129:
        assert (await product.send(command("c"), token))["detail"].startswith("subject")


async def test_a_subject_that_is_not_text_does_not_stop_the_binder(product, nats_url):
    url = urlsplit(nats_url)
    reader, writer = await asyncio.open_connection(url.hostname, url.port)
    login = json.dumps({"user": url.username, "pass": url.password, "verbose": False}).encode()
    writer.write(b"CONNECT %b\r\nPUB longhaul.default.cmd.\xff 2\r\n{}\r\nPING\r\n" % login)
    await reader.readuntil(b"PONG")
    writer.close()
    assert (await product.send(command("c")))["status"] == "received"
