"""Today's API, schemas, routes, flags and settings, against the last release's."""

import ast
import copy
import re
import textwrap

import pytest

from tests.compatibility import breaks, releases, surface

LISTED = [f"{owner}.{name}" for owner, names in surface.PUBLIC_NAMES.items() for name in names]
PYTHON_BLOCK = re.compile(r"```python.*?\n(.*?)```", re.DOTALL)


@pytest.fixture(scope="module")
def released():
    return releases.surface_of(releases.RELEASES[-1])


@pytest.fixture(scope="module")
def released_names(released):
    # The record of 0.1.0 holds no list of its own.
    return released.get("names", surface.PUBLIC_NAMES)


@pytest.fixture(scope="module")
def api():
    return surface.python_api()


def test_the_python_api_keeps_what_was_released(released, released_names, api):
    assert breaks.in_python(released["python"], api, released_names) == []


def test_every_listed_name_exists(api):
    packages = breaks.loaded(api)
    assert [each for each in LISTED if breaks.find(packages, each) is None] == []


def test_every_name_that_the_docs_and_examples_import_is_listed():
    files = [surface.ROOT / "README.md", *surface.ROOT.glob("docs/**/*.md")]
    files += [*surface.ROOT.glob("examples/**/*.md"), *surface.ROOT.glob("examples/**/*.py")]
    shown = {name: file for file in files for name in imported_names(file)}
    assert {"longhaul.Client", "longhaul_contracts.events.TurnCompleted"} <= shown.keys()
    known = {*LISTED, *surface.PUBLIC_NAMES}
    assert {name: file.name for name, file in shown.items() if name not in known} == {}


def imported_names(file):
    """What a file's Python imports from longhaul, and what it takes from the modules among that."""
    text = file.read_text()
    blocks = [text] if file.suffix == ".py" else PYTHON_BLOCK.findall(text)
    nodes = [node for block in blocks for node in ast.walk(ast.parse(textwrap.dedent(block)))]
    # A page's snippets may leave out the imports of these.
    paths = {"longhaul": "longhaul"}
    if file.suffix == ".md":
        paths |= {name: f"longhaul_contracts.{name}" for name in ("events", "rpc")}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for each in node.names:
                if (path := prefix + each.name).partition(".")[0] in surface.SOURCES:
                    paths[each.asname or each.name] = path
                    yield path
    for node in nodes:
        if isinstance(node, ast.Attribute):
            owner = paths.get(ast.unparse(node.value))
            if owner in surface.PUBLIC_NAMES:
                yield f"{owner}.{node.attr}"


def test_schemas_routes_flags_and_settings_keep_what_was_released(released):
    assert list(breaks.in_documents(released["documents"], surface.documents())) == []


def test_a_break_is_noticed_only_in_a_listed_name(released, released_names, api):
    broken = copy.deepcopy(api)

    def members(path):
        package, *steps = path.split(".")
        found = broken[package]["members"]
        for step in steps:
            found = found[step]["members"]
        return found

    packages = breaks.loaded(api)

    def remove(path):
        owner, _, name = breaks.find(packages, path).path.rpartition(".")
        del members(owner)[name]

    listed = [
        "longhaul.Call",
        "longhaul.Client.agent().sign_out",
        "longhaul.Session.interrupt",
        "longhaul.Session.payloads().put",
        "longhaul.extensions.Extension.after_turn",
        "longhaul.extensions.agents.Turn.hold",
        "longhaul.extensions.sandboxes.OpenSandbox",
        "longhaul_contracts.events.MessageCompleted.text",
        "longhaul_contracts.rpc.IssuedToken",
    ]
    for path in *listed, "longhaul.File.measure", "longhaul_contracts.limits.KIB":
        remove(path)
    constructor = members(breaks.find(packages, "longhaul.Client").path)["__init__"]
    constructor["parameters"] = [
        each for each in constructor["parameters"] if each["name"] != "tenant"
    ]
    found = breaks.in_python(released["python"], broken, released_names)
    assert {each.partition(":")[0].rpartition(".")[2] for each in found} == {
        "__init__",
        *(path.rpartition(".")[2] for path in listed),
    }


GONE = object()
PROMPT = "protocol.schema.json", "$defs", "SendPrompt"
DECIDE = "openapi.json", "paths", "/api/approvals/{sessionId}/{requestId}", "post"
RECEIPT = "openapi.json", "components", "schemas", "Receipt"


@pytest.mark.parametrize(
    ("keys", "value", "said"),
    [
        ((*PROMPT, "properties", "user"), GONE, "SendPrompt.user: is gone"),
        ((*PROMPT, "properties", "prompt", "maxLength"), 9, "maxLength is stricter"),
        ((*PROMPT, "properties", "prompt", "type"), "array", "no longer of type string"),
        ((*PROMPT, "properties", "mode", "enum"), ["queue"], "no longer has 'steer'"),
        ((*PROMPT, "required"), ["user"], "user: is now required"),
        ((*PROMPT, "properties", "mood"), {"type": "string"}, None),
        ((*PROMPT, "properties", "mode", "enum"), ["queue", "steer", "interrupt", "x"], None),
        (("asyncapi.json", "channels", "cmd", "address"), "cmd", "cmd: its address has changed"),
        (("codes.schema.json", "enum"), [], "no longer has 'longhaul.queue-full'"),
        (DECIDE, GONE, "{requestId}: is gone"),
        ((*DECIDE, "parameters", 2, "required"), True, "Idempotency-Key: is now required"),
        ((*DECIDE, "security"), [], "needs other rights"),
        ((*RECEIPT, "required"), [], "may now be absent"),
        (("commands.json", "longhaul up", "flags", "--workers"), GONE, "up --workers: is gone"),
        (("commands.json", "longhaul up", "arguments"), ["required"], "needs more arguments"),
        (("settings.schema.json", "properties", "slots", "maximum"), 9, "slots: maximum is str"),
        (("agent.schema.json", "required"), ["other"], "other: is now required"),
    ],
)
def test_a_change_is_noticed_only_if_it_breaks_a_program(released, keys, value, said):
    old = {keys[0]: released["documents"][keys[0]]}
    holder = new = copy.deepcopy(old)
    for key in keys[:-1]:
        holder = holder[key]
    if value is GONE:
        del holder[keys[-1]]
    else:
        holder[keys[-1]] = value
    found = "\n".join(breaks.in_documents(old, new))
    assert said in found if said else not found
