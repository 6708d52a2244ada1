"""`longhaul scripted-model`: the scripted model, for workers that run elsewhere."""

import asyncio

from longhaul.cli import exits
from longhaul.scripted.model import serve_model
from longhaul.settings import Settings


async def main(settings: Settings, host: str, port: int) -> int:
    stop = asyncio.Event()
    with exits.on_stop_signal(stop.set):
        async with serve_model(host, port) as model:
            print(*(f"{name}={value}" for name, value in model.env.items()), sep="\n", flush=True)
            await stop.wait()
    return 0
