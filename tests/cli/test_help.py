"""What `longhaul --help` shows, and what it loads."""

import re
import subprocess
import sys

import pytest
import typer

from longhaul.cli.app import app


@pytest.fixture(scope="module")
def shown():
    program = sys.executable, "-X", "importtime", "-m", "longhaul", "--help"
    return subprocess.run(program, capture_output=True, text=True, check=True)


def test_help_lists_each_command_once_under_a_heading(shown):
    sections = re.findall(r"^(\S.*):\n((?:  .*\n)+)", shown.stdout, re.MULTILINE)
    listed = {title: re.findall(r"^  (\w\S*)", rows, re.MULTILINE) for title, rows in sections}
    assert listed["Run an agent"] == ["demo", "run", "chat"]
    assert listed["Access"] == ["tenant", "token", "edge"]
    names = [name for each in listed.values() for name in each]
    assert sorted(names) == sorted(typer.main.get_command(app).commands)


def test_help_loads_none_of_the_slow_libraries(shown):
    loaded = set(re.findall(r"\| +(\w+)[\w.]*$", shown.stderr, re.MULTILINE))
    assert "typer" in loaded
    assert not loaded & {"pydantic", "nats", "rich"}
