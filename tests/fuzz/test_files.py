"""Any file that a person writes is refused by its name, or gives what a session accepts."""

import json

import pytest
from hypothesis import example, given
from pydantic_core import to_jsonable_python

from longhaul import agent_files
from longhaul.agent_files import BadFile
from longhaul.agent_files.cases import Suite
from longhaul.documents import document, toml
from longhaul.scripted import script
from longhaul_contracts import parsing
from longhaul_contracts.bootstrap import Policy
from longhaul_contracts.frames import Bootstrap, Command
from tests.fuzz import damage
from tests.fuzz.damage import damaged, dumped, replaced, strung, swept, tries
from tests.product import bootstrap, command, prompt

ODD = [
    *damage.ODD,
    *("", "~", ".nan", ".inf", "0o", "0x" + "f" * 5000, "2026-13-01", "=", "<<", "*a", "&a [*a]"),
    *("!!int a", r'!!int "\ud800"', "!!float ''", "!!bool a", "!!null [a]", "!!set {a}", "!a b"),
    *("{<<: a}", "{[a]: b}", "{1: a}", r'"\U99999999"'),
]
MARKS = "{}[]\"',:-?&*!|>%#\\ \t\n\0\x85\ufeff"
CRON = {"schedule": "0 3 * * mon", "timezone": "UTC", "prompt": "Go."}
AGENTS = [
    {"provider": "claude", "name": "n", "reasoningEffort": "high", "env": {"A": "b"}},
    {"provider": "a", "mcpServers": {"m": {"type": "stdio", "command": "c", "args": ["a"]}}},
    {"provider": "a", "repositories": [{"root": "a", "url": "/a"}], "labels": {"a": "b"}},
    {"provider": "a", "policy": {"deny": ["shell(rm *)"], "otherwise": "ask", "unattended": True}},
    {"provider": "a", "budget": {"turn": {"steps": 1, "usd": 1}}, "guards": {"stuck": {"warn": 1}}},
    {"provider": "a", "triggers": [{"type": "cron", "name": "a", **CRON}]},
    {"provider": "a", "notify": [{"url": "https://example.com", "secretEnv": "A"}]},
]
CASES = [
    {"prompt": [{"tool": "t", "input": {"a": 1}}, {"usage": {"tokens": 1}}], "files": {"a": "b"}},
    {"prompt": "a", "outputSchema": {"maximum": 1}, "expect": {"output": 1}},
    {"prompt": "a", "expect": {"text": {"matches": ["a"]}, "tools": {"called": ["read"]}}},
]
SUITES = [{"cases": [{"name": "a", **each}]} for each in CASES]
TOML = strung(
    *"\n\r[]{}.,=\"'#\\ \0",
    *("a", "deny", "deny = [", "expireSeconds = ", "otherwise = ", '"""', "\\ud800", "nan", "true"),
    *("1", "0x" + "f" * 5000, "2026-01-01", "00:00:00", '"shell(("', "[" * 2000),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("agent")


def loaded(path, data, read):
    """None if the file is refused."""
    path.write_bytes(data)
    try:
        return read(path)
    except BadFile as error:
        message = str(error).encode()
    assert message.startswith(bytes(path))
    return None


def check_agent(folder, data):
    if agent := loaded(folder / "agent.yaml", data, lambda _: agent_files.load(folder)):
        given = {name: value for name, value in agent.open_arguments().items() if value}
        frame = bootstrap(**to_jsonable_python(given, exclude_none=True))
        body = parsing.validate(Bootstrap, frame).body
        assert {name: getattr(body, name) for name in given} == given
    return agent


def check_suite(folder, data):
    suite = loaded(folder / "tests.yaml", data, lambda path: agent_files.read(path, Suite))
    for case in suite.cases if suite else ():
        body = prompt(case.text) | {"outputSchema": case.output_schema or {}}
        parsing.validate(Command, command("c", body))
        json.dumps(case.expect.output, allow_nan=False, ensure_ascii=False).encode()
        if isinstance(case.prompt, list):
            assert list(script.parse(case.text).steps) == case.prompt
    return suite


def test_the_samples_are_valid(folder):
    assert all(check_agent(folder, dumped(each).encode()) for each in AGENTS)
    assert all(check_suite(folder, dumped(each).encode()) for each in SUITES)


@pytest.mark.parametrize(
    ("output", "why"),
    [(".nan", "not a finite number"), ("[1e999]", "not a finite"), (2**53, "beyond")],
)
def test_an_expected_output_that_json_cannot_hold(folder, output, why):
    path = folder / "tests.yaml"
    path.write_text(replaced(SUITES[1], ("cases", 0, "expect", "output"), str(output)))
    with pytest.raises(BadFile, match=f":1: cases.0.expect.output.*: is {why}"):
        agent_files.read(path, Suite)


def test_an_agent_with_an_odd_value(folder):
    for data in swept(AGENTS, 60, ODD):
        check_agent(folder, data)


def test_a_suite_with_an_odd_value(folder):
    for data in swept(SUITES, 60, ODD):
        check_suite(folder, data)


@tries(40)
@given(damaged(AGENTS, ODD, marks=MARKS))
def test_a_damaged_agent(folder, data):
    check_agent(folder, data)


@tries(40)
@given(damaged(SUITES, ODD, marks=MARKS))
def test_a_damaged_suite(folder, data):
    check_suite(folder, data)


@tries(60)
@given(strung("", "deny = [", "expireSeconds = ", "otherwise = ", most=1), TOML)
@example("otherwise = ", "0x" + "f" * 5000)
def test_any_toml(folder, start, rest):
    data = (start + rest).encode()
    if found := loaded(
        folder / "a.toml", data, lambda path: toml.parse(document.text(path), path).parse(Policy)
    ):
        assert parsing.parse(Policy, found.encode()) == found
