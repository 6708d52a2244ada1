import asyncio
from longhaul import Client

async def main():
    async with Client() as client:  # At LONGHAUL_NATS_URL, which `longhaul up` prints.
        session = await client.open(agent="claude")
        async for event in await session.prompt("Say hello"):
            print(event.seq, event.type, getattr(event.payload, "text", ""))

asyncio.run(main())
