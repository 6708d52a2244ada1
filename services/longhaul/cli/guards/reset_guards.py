"""`longhaul reset-guards`: lets a session that a guard has blocked take prompts again."""

from longhaul.cli.flags import overridden, read_budget
from longhaul.cli.installations import attached
from longhaul.cli.terminal import plain
from longhaul.settings import Settings


async def main(settings: Settings, session_id: str, flags: list[str]) -> int:
    budget = read_budget(flags)
    async with attached(settings, session_id) as session:
        summary = await session.summary()
        block, named = summary.blocked, budget
        budget = named and overridden(summary.budget, named)
        await session.reset_guards(budget)
    was = f"The block is lifted: {block.detail}" if block else "The session was not blocked."
    print(plain(f"The guards are reset. {was}"))
    for scope, allowance in budget or ():
        if allowance:
            limits = ", ".join(f"{name} {most}" for name, most in allowance if most)
            print(plain(f"The {scope}'s budget is now: {limits}."))
    if block and block.scope and not getattr(named, block.scope, None):
        print(
            "Spending is not forgotten: the next turn is blocked too unless that limit is raised."
        )
    return 0
