"""`longhaul reset-guards`: lifts a block."""

from longhaul.cli import exits
from longhaul.cli.connecting import attached
from longhaul.cli.terminal import plain
from longhaul.settings import Settings
from longhaul_contracts.commands import Allowance, Budget, GroupAllowance

_FIELDS = {
    f"{scope}.{name}"
    for scope, model in (("turn", Allowance), ("session", Allowance), ("group", GroupAllowance))
    for name in model.model_fields
}


async def main(settings: Settings, session_id: str, flags: list[str]) -> int:
    budget = read_budget(flags)
    async with attached(settings, session_id) as session:
        block = (await session.summary()).blocked
        await session.reset_guards(budget)
    was = f"The block is lifted: {block.detail}" if block else "The session was not blocked."
    print(plain(f"The guards are reset. {was}"))
    for scope, allowance in budget or ():
        if allowance:
            limits = ", ".join(f"{name} {most}" for name, most in allowance if most)
            print(plain(f"The {scope}'s budget is now: {limits}."))
    if block and block.scope and not getattr(budget, block.scope, None):
        print(
            "Spending is not forgotten: the next turn is blocked too unless that limit is raised."
        )
    return 0


def read_budget(flags: list[str]) -> Budget | None:
    scopes: dict[str, dict[str, str]] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not equals or (field := field.strip().lower()) not in _FIELDS:
            why = f"--budget takes FIELD=VALUE, not {flag!r}. The fields are "
            raise exits.Failure(f"{why}{', '.join(sorted(_FIELDS))}.", exits.USAGE)
        scope, name = field.split(".")
        if scopes.setdefault(scope, {}).setdefault(name, value) != value:
            raise exits.Failure(f"--budget gives {field} two values.", exits.USAGE)
    return Budget.model_validate(scopes) if scopes else None
