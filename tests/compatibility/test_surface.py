"""Today's API, schemas, routes, flags and settings, against the last release's."""

import copy
import shutil

import pytest

from tests.compatibility import breaks, releases, surface


@pytest.fixture(scope="module")
def released():
    return releases.surface_of(releases.RELEASES[-1])


def test_the_python_api_keeps_what_was_released(released):
    assert breaks.in_python(released["python"], surface.python_api(), released["modules"]) == []


def test_schemas_routes_flags_and_settings_keep_what_was_released(released):
    assert list(breaks.in_documents(released["documents"], surface.documents())) == []


def test_a_broken_python_api_is_noticed(released, tmp_path):
    shutil.copytree(
        surface.SOURCES["longhaul_contracts"] / "longhaul_contracts",
        tmp_path / "longhaul_contracts",
    )
    for name in "client", "extensions":
        shutil.copytree(
            surface.SOURCES["longhaul"] / "longhaul" / name, tmp_path / "longhaul" / name
        )
    shutil.copy(surface.SOURCES["longhaul"] / "longhaul/__init__.py", tmp_path / "longhaul")
    edits = [
        ("longhaul/client/session.py", "def interrupt(", "def halt("),
        ("longhaul/client/client.py", "tenant: str", "account: str"),
        ("longhaul/client/frame_sender.py", "def ", "def private_"),
        ("longhaul_contracts/errors.py", "QUEUE_FULL", "FULL"),
    ]
    for name, old, new in edits:
        (tmp_path / name).write_text((tmp_path / name).read_text().replace(old, new))
    broken = surface.python_api(dict.fromkeys(surface.SOURCES, tmp_path))
    found = breaks.in_python(released["python"], broken, released["modules"])
    assert {each.partition(":")[0].split(".", 1)[1] for each in found} == {
        "client.session.Session.interrupt",
        "client.client.Client.__init__",
        "errors.Code.QUEUE_FULL",
        "scripted.model",
        "testing",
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
