"""Gives Claude Code a tool that runs in the product.

longhaul up --scripted-model
LONGHAUL_NATS_URL=... python examples/tools.py
"""

import asyncio
import json

from pydantic import BaseModel

from longhaul import Client, Refusal

# The scripted model plays these steps to Claude Code. A real model takes plain words instead.
SCRIPT = [{"tool": "lookup_order", "input": {"order_id": each}} for each in ("A-1", "B-2")]

client = Client()


class Order(BaseModel):
    id: str
    status: str


@client.tool
async def lookup_order(order_id: str) -> Order:
    """Finds an order by its id."""
    if order_id != "A-1":
        raise Refusal("shop.unknown-order", f"There is no order {order_id}.")
    return Order(id=order_id, status="shipped")


async def main():
    async with client:
        session = await client.open(agent="claude", policy={"allow": ["mcp"]})
        async for event in await session.prompt(json.dumps(SCRIPT)):
            if event.type == "agent.tool.completed":
                print(event.payload.status, event.payload.output)


asyncio.run(main())
