"""`longhaul up`: everything on this machine, until stopped."""

import asyncio
import contextlib
import logging
from pathlib import Path

from longhaul.cli import connecting
from longhaul.cli.terminal import print_json
from longhaul.settings import Settings
from longhaul.stack.local import Address, run_stack


async def main(
    settings: Settings, workers: int, allow: list[Path], scripted: bool, as_json: bool
) -> int:
    logging.basicConfig(format="longhaul: %(message)s")
    data = connecting.data_dir(settings)
    folders = allow or ([] if settings.allowed_folders else [Path.cwd()])
    env = connecting.stack_env(settings, data, folders)
    with contextlib.suppress(asyncio.CancelledError):
        async with contextlib.AsyncExitStack() as exits:
            if scripted:
                from longhaul.scripted.model import serve_model

                env |= (await exits.enter_async_context(serve_model())).env
            stack = await exits.enter_async_context(run_stack(data, workers=workers, env=env))
            if as_json:
                address = stack.address
                urls = {"natsUrl": address.nats_url, "postgresUrl": address.postgres_url}
                print_json({**urls, "pids": address.pids})
            else:
                _announce(stack.address, data, workers, scripted)
            await stack.wait()
    return 0


def _announce(address: Address, data: Path, workers: int, scripted: bool) -> None:
    model = " Agents talk to the scripted model." if scripted else ""
    print(
        f"longhaul is up, with {workers} worker{'' if workers == 1 else 's'}.{model}\n\n"
        f"  export LONGHAUL_NATS_URL={address.nats_url}\n"
        f"  export LONGHAUL_POSTGRES_URL={address.postgres_url}\n\n"
        f"Data and logs are in {data}. Ctrl-C stops everything.",
        flush=True,
    )
