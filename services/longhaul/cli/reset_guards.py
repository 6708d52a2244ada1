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


def read_budget(flags: list[str]) -> Budget | None:
    scopes: dict[str, dict[str, str]] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not equals or (field := field.strip().lower()) not in _FIELDS:
            why = f"--budget takes FIELD=VALUE, not {flag!r}. The fields are "
            raise exits.Failure(f"{why}{', '.join(sorted(_FIELDS))}.", exits.USAGE)
        scope, name = field.split(".")
        value = value.strip().removeprefix("$") if name == "usd" else value
        if scopes.setdefault(scope, {}).setdefault(name, value) != value:
            raise exits.Failure(f"--budget gives {field} two values.", exits.USAGE)
    if "id" not in scopes.get("group", {"id"}):
        raise exits.Failure("A group's budget needs --budget group.id=NAME too.", exits.USAGE)
    return Budget.model_validate(scopes) if scopes else None


def overridden(written: Budget | None, flags: Budget | None) -> Budget | None:
    """The limits that the flags do not name stay."""
    if not (written and flags):
        return written or flags
    old, new = (each.model_dump(exclude_none=True) for each in (written, flags))
    return Budget.model_validate({k: old.get(k, {}) | new.get(k, {}) for k in old | new})
