"""A product written with FastStream: it creates a session, prompts it, and serves its tool.

longhaul up --scripted-model
python examples/faststream_product.py NATS_URL
"""

import asyncio
import contextlib
import json
import sys
import uuid

from faststream import AckPolicy
from faststream.nats import JStream, NatsBroker, NatsRouter
from faststream.nats.annotations import NatsBroker as Broker
from pydantic import BaseModel

SESSION = f"example-{uuid.uuid4().hex[:8]}"
ORDERS = {"A-1": "shipped"}
# The scripted model plays these steps to Claude Code. A real model takes plain words instead.
SCRIPT = [{"tool": "order_status", "input": {"order_id": each}} for each in ("A-1", "B-2")]

router = NatsRouter()
answers = asyncio.Queue()
events = asyncio.Queue()


class OrderQuery(BaseModel):
    order_id: str


def subject(channel):
    return f"longhaul.default.{channel}.{SESSION}"


def stream(channel):
    return JStream(f"LONGHAUL_default_{channel}", declare=False)  # longhaul creates its streams.


@router.subscriber(subject("ack"))
async def on_answer(frame: dict):
    answers.put_nowait(frame)


@router.subscriber(
    subject("event"), stream=stream("EVENT"), ordered_consumer=True, ack_policy=AckPolicy.MANUAL
)
async def on_event(event: dict):
    events.put_nowait(event)


# A product with replicas would share a durable consumer, of `longhaul.default.rpc.*.tool.execute`.
@router.subscriber(f"{subject('rpc')}.tool.execute", stream=stream("RPC"))
async def on_tool_call(frame: dict, broker: Broker):
    """A request may come twice. This tool changes nothing, so it just answers again."""
    if frame["kind"] != "rpc.request":  # An `rpc.cancel`.
        return
    order_id = OrderQuery.model_validate(frame["body"]["input"]).order_id
    if order_id in ORDERS:
        result = {"status": "ok", "value": {"content": f"{order_id} is {ORDERS[order_id]}."}}
    else:
        error = {"code": "shop.unknown-order", "message": f"There is no order {order_id}."}
        result = {"status": "error", "error": {**error, "retryable": False}}
    response = {"kind": "rpc.response", "requestId": frame["requestId"], "result": result}
    await broker.publish(response, subject("reply"))


def bootstrap():
    tool = {
        "name": "order_status",
        "description": "Finds an order by its id.",
        "inputSchema": OrderQuery.model_json_schema(),
    }
    body = {
        "sessionId": SESSION,
        "agent": {"provider": "claude"},
        "tools": [tool],
        "policy": {"allow": ["order_status"]},
        "initialCommand": {"commandId": "open"},  # With no body, it only names the bootstrap.
    }
    return {"kind": "session.bootstrap", "connectionGeneration": 1, "body": body}


def prompt(text):
    body = {"type": "agent.send-prompt", "mode": "queue", "prompt": text, "attachments": []}
    return {"kind": "command", "commandId": "prompt", "body": body}


async def send(broker, frame, answer_kind):
    """Only longhaul's answer means stored. Sending again is safe: a frame takes effect once."""
    for _ in range(30):
        await broker.publish(frame, subject("cmd"))
        with contextlib.suppress(TimeoutError):
            while True:
                answer = await asyncio.wait_for(answers.get(), 1)
                if "errorCode" in answer:
                    sys.exit(f"Refused: {answer}")
                if (answer["kind"], answer.get("commandId")) == (
                    answer_kind,
                    frame.get("commandId"),
                ):
                    return
    sys.exit("No answer came. Is longhaul running?")


async def follow(broker):
    """Each event once and in order: a repeat is skipped, and a gap is filled from `replay`."""
    seen = 0
    while True:
        page = []
        with contextlib.suppress(TimeoutError):
            page = [await asyncio.wait_for(events.get(), 5)]
        if not page or page[0]["seq"] > seen + 1:
            reply = await broker.request({"after": seen}, subject("replay"), timeout=5)
            page = json.loads(reply.body)["events"]
        for event in page:
            if event["seq"] == seen + 1:
                seen += 1
                yield event["body"]["type"], event["body"]["payload"]


async def main(url):
    async with NatsBroker(url, routers=[router], logger=None) as broker:
        await broker.start()
        await send(broker, bootstrap(), "runtime.state")
        await send(broker, prompt(json.dumps(SCRIPT)), "command.ack")
        async for kind, payload in follow(broker):
            if kind == "agent.tool.completed":
                print(payload["status"], payload["output"])
            elif kind == "agent.turn.completed":
                break
    if payload["status"] != "completed":
        sys.exit(f"The turn ended as {payload['status']}: {payload.get('error')}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
