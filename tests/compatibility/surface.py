"""What programs are written against, in a form that a release can keep."""

import json
from pathlib import Path

import griffe
import typer

from longhaul.cli.app import app
from longhaul.settings import Settings
from longhaul_contracts.errors import Code

ROOT = Path(__file__).parents[2]
# CONTRIBUTING.md lists these too. Within one, `__all__` or the lack of an underscore decides.
PUBLIC_MODULES = (
    "longhaul",
    "longhaul.client.histories",
    "longhaul.extensions",
    "longhaul.extensions.agents",
    "longhaul.extensions.sandboxes",
    "longhaul.scripted.model",
    "longhaul.testing",
    *(
        f"longhaul_contracts.{name}"
        for name in (
            *("bootstrap", "commands", "edges", "envelope", "errors", "events", "frames", "guards"),
            *("histories", "limits", "management", "model", "reports", "requests", "rpc"),
            *("subjects", "tokens", "transcripts"),
        )
    ),
)
SOURCES = {"longhaul": ROOT / "services", "longhaul_contracts": ROOT / "contracts"}


# Where the public names are defined. The rest of the source is left out of a release's record.
_DEFINING = ("longhaul.client", "longhaul.extensions", "longhaul.scripted", "longhaul.testing")
_BESIDE_THE_POINT = {"docstring", "git_info", "source_link"}


def python_api(sources=SOURCES):
    """Griffe's JSON for each package."""
    loader = griffe.GriffeLoader(search_paths=list(sources.values()), allow_inspection=False)
    packages = {name: loader.load(name, try_relative_path=False) for name in sources}
    for name, module in list(packages["longhaul"].members.items()):
        if not module.is_alias and module.is_module and module.path not in _DEFINING:
            packages["longhaul"].del_member(name)
    return {
        name: json.loads(each.as_json(), object_hook=_portable) for name, each in packages.items()
    }


def _portable(fields):
    if isinstance(fields.get("filepath"), str):
        fields["filepath"] = Path(fields["filepath"]).name
    if fields.get("kind") == griffe.ParameterKind.var_keyword:
        # Griffe would take it for a home to any keyword that is removed.
        fields |= {"name": "**", "kind": griffe.ParameterKind.keyword_only.value}
    return {key: value for key, value in fields.items() if key not in _BESIDE_THE_POINT}


def documents():
    """Every published schema, by its file's name."""
    files = [*(ROOT / "contracts/schemas").iterdir(), *(ROOT / "contracts/editors").iterdir()]
    return {
        **{each.name: json.loads(each.read_bytes()) for each in sorted(files)},
        "settings.schema.json": Settings.model_json_schema(),
        "codes.schema.json": {"enum": list(Code)},
        "commands.json": dict(_commands(typer.main.get_command(app), "longhaul")),
    }


def _commands(command, name):
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each.param_type_name == "option"]
    yield (
        name,
        {
            "arguments": ["required" if each.required else "optional" for each in arguments],
            "flags": {
                flag: {"takesValue": not each.is_flag, "required": each.required}
                for each in options
                for flag in (*each.opts, *each.secondary_opts)
            },
        },
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")
