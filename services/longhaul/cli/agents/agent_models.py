"""`longhaul agent models`: the models that an agent's program offers."""

from longhaul.cli import installations
from longhaul.cli.terminal import one_line, print_json
from longhaul.settings import Settings
from longhaul_contracts import limits


async def main(settings: Settings, provider: str, pool: str | None, as_json: bool) -> int:
    async with installations.connect(settings, workers=1) as client:
        models = await client.agent(provider, pool=pool).models()
    if as_json:
        for each in models:
            print_json(each.model_dump(exclude_none=True))
        return 0
    rows = [("MODEL", "NAME", "DEFAULT", "EFFORTS")] + [
        (each.id, each.name, "yes" if each.default else "", ", ".join(each.reasoning_efforts or ()))
        for each in models
    ]
    shown = [[one_line(cell, limits.ID_CHARS) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    for row in shown:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    return 0
