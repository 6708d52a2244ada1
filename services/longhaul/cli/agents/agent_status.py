"""`longhaul agent status` and `install`: which program each worker runs."""

import sys

from longhaul.cli import exits, installations
from longhaul.cli.agents import agent_sign_in
from longhaul.cli.terminal import plain, print_json
from longhaul.settings import Settings
from longhaul_contracts.management import Program, Source

_SOURCES: dict[Source, str] = {
    "override": "the operator's override",
    "installed": "installed",
    "bundled": "bundled",
    "path": "found on the PATH",
}


async def main(
    settings: Settings,
    provider: str,
    pool: str | None,
    as_json: bool,
    install: bool = False,
    version: str | None = None,
) -> int:
    async with installations.connect(settings, workers=1) as client:
        agent = client.agent(provider, pool=pool)
        if install:
            print("Installing with npm on each worker; this can take minutes.", file=sys.stderr)
        status = await (agent.install(version) if install else agent.status())
    if as_json:
        print_json(status.model_dump(exclude_none=True))
    else:
        for each in status.workers:
            if each.program:
                print(plain(f"{each.worker}: {described(each.program)}"))
            if each.error:
                print(plain(f"{each.worker}: {each.error.message}"))
        if status.sign_in:
            agent_sign_in.show(status.sign_in, as_json=False)
    return exits.FAILED if any(each.error for each in status.workers) else 0


def described(program: Program) -> str:
    return f"{program.version}, {_SOURCES[program.source]}, at {program.path}"
