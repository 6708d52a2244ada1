"""Renews the tables that stand between `<!-- table: NAME -->` and `<!-- end -->` in a page."""

import re
from collections.abc import Iterable

from longhaul_contracts import events, limits, rpc
from longhaul_contracts.errors import Code
from longhaul_contracts.schemas import meanings
from longhaul_contracts.schemas.definitions import Schema

_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def renewed(page: str, defs: dict[str, Schema]) -> str:
    bodies = [defs[each["$ref"].rpartition("/")[2]] for each in defs["CommandBody"]["oneOf"]]
    commands = {each["properties"]["type"]["const"]: each for each in bodies}
    durable, ephemeral = (
        {name: defs[model.__name__] for name, model in models.items()}
        for models in (events.DURABLE, events.EPHEMERAL)
    )
    tables = {
        "commands": _table(("`type`", "fields", "effect"), _messages(commands)),
        "events": _table(("`type`", "payload", "meaning"), _messages(durable)),
        "ephemeral": _table(("`type`", "payload", "meaning"), _messages(ephemeral)),
        "methods": _table(("method", "body", "result", "deadline", "meaning"), _methods(defs)),
        "limits": _table(("what", "limit", "past it"), _limits()),
        "codes": _table(("code", "cause"), _codes()),
    }
    return _MARKED.sub(lambda found: found[1] + tables[found[2]] + found[3], page)


def _table(heading: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = (heading, ("---",) * len(heading), *rows)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _messages(schemas: dict[str, Schema]) -> Iterable[tuple[str, ...]]:
    for name, schema in schemas.items():
        fields = (_field(each, schema) for each in schema["properties"] if each != "type")
        yield f"`{name}`", ", ".join(fields), " ".join(schema["description"].split())


def _methods(defs: dict[str, Schema]) -> Iterable[tuple[str, ...]]:
    for name, method in rpc.METHODS.items():
        body, result = (defs[model.__name__] for model in (method.body, method.result))
        fields = (", ".join(_field(each, of) for each in of["properties"]) for of in (body, result))
        yield f"`{name}`", *fields, f"{method.deadline_ms // 1000} s", body["description"]


def _field(name: str, owner: Schema) -> str:
    mark = "" if name in owner.get("required", ()) else "?"
    choices = ", ".join(owner["properties"][name].get("enum", ()))
    return f"`{name}{mark}`" + (f" ({choices})" if choices else "")


def _limits() -> Iterable[tuple[str, ...]]:
    for name, value in vars(limits).items():
        if name.isupper() and name not in meanings.UNLISTED:
            what, past_it = meanings.LIMITS[name]
            yield what, _amount(name.rpartition("_")[2], value), past_it


def _amount(unit: str, value: int) -> str:
    if unit == "BYTES" and not value % limits.KIB:
        scale, symbol = (limits.KIB, "KiB") if value % limits.MIB else (limits.MIB, "MiB")
        return f"{value / scale:,g} {symbol}"
    units = {"BYTES": " bytes", "CHARS": " characters", "SECONDS": " s", "MS": " ms"}
    return f"{value:,}{units.get(unit, '')}"


def _codes() -> Iterable[tuple[str, ...]]:
    return ((f"`{c}`", meanings.CODES[c]) for c in Code if c not in meanings.UNLISTED)
