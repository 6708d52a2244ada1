"""Reads the flags that several commands take."""

from longhaul.cli import exits
from longhaul_contracts.commands import Allowance, Budget, GroupAllowance

_BUDGET_FIELDS = {
    f"{scope}.{name}"
    for scope, model in (("turn", Allowance), ("session", Allowance), ("group", GroupAllowance))
    for name in model.model_fields
}


def read_edge(flag: str | None) -> str | None:
    """None for every edge."""
    return None if flag == "*" else flag


def read_labels(flags: list[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for flag in flags:
        flag.encode()  # Raises for an argument that is not UTF-8.
        name, equals, value = flag.partition("=")
        if not (name.strip() and equals):
            raise exits.Failure(f"--label takes NAME=VALUE, not {flag!r}.", exits.USAGE)
        if labels.setdefault(name, value) != value:
            why = f"--label gives {name!r} two values, and a session must match every label."
            raise exits.Failure(why, exits.USAGE)
    return labels


def read_budget(flags: list[str]) -> Budget | None:
    scopes: dict[str, dict[str, str]] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not equals or (field := field.strip().lower()) not in _BUDGET_FIELDS:
            why = f"--budget takes FIELD=VALUE, not {flag!r}. The fields are "
            raise exits.Failure(f"{why}{', '.join(sorted(_BUDGET_FIELDS))}.", exits.USAGE)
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
