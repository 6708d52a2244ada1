"""Reads the flags that several commands take."""

from collections.abc import Sequence

from longhaul.cli import exits
from longhaul_contracts.commands import Allowance, Budget, GroupAllowance
from longhaul_contracts.guards import Guards, Repeat, Streak

_BUDGET_FIELDS = {
    f"{scope}.{name}"
    for scope, model in (("turn", Allowance), ("session", Allowance), ("group", GroupAllowance))
    for name in model.model_fields
}
_GUARDS: dict[str, type[Streak | Repeat]] = {
    "stuck": Streak,
    "stagnation": Streak,
    "repeat": Repeat,
}
_GUARD_FIELDS = [
    f"{guard}.{name}" for guard, model in _GUARDS.items() for name in model.model_fields
]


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


def with_guards(written: Guards | None, flags: Sequence[str]) -> Guards | None:
    """The thresholds that the flags do not name stay."""
    given: dict[str, str] = {}
    for flag in flags:
        field, equals, value = (each.strip() for each in flag.lower().partition("="))
        if field in _GUARDS and value in ("on", "off"):
            field += ".enabled"
        if not equals or field not in _GUARD_FIELDS:
            why = f"--guard takes FIELD=VALUE or, as in repeat=off, a guard's name; not {flag!r}."
            raise exits.Failure(f"{why} The fields are {', '.join(_GUARD_FIELDS)}.", exits.USAGE)
        if given.setdefault(field, value) != value:
            raise exits.Failure(f"--guard gives {field} two values.", exits.USAGE)
    guards = written.model_dump(exclude_none=True) if written else {}
    for field, value in given.items():
        guard, name = field.split(".")
        guards.setdefault(guard, {})[name] = value
        if f"{guard}.enabled" not in given:  # Whoever sets a limit wants it to hold.
            guards[guard].pop("enabled", None)
    return Guards.model_validate(guards) if given else written


def overridden(written: Budget | None, flags: Budget | None) -> Budget | None:
    """The limits that the flags do not name stay."""
    if not (written and flags):
        return written or flags
    old, new = (each.model_dump(exclude_none=True) for each in (written, flags))
    return Budget.model_validate({k: old.get(k, {}) | new.get(k, {}) for k in old | new})
