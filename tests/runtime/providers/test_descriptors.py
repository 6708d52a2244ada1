"""The table of built-in providers, against the code that each entry stands for."""

import subprocess
import sys

import pytest

from longhaul.runtime import providers
from longhaul.runtime.providers.managed import sign_in_steps
from longhaul.settings import Pool
from longhaul.settings.providers import DESCRIPTORS


@pytest.mark.parametrize("name", DESCRIPTORS)
def test_a_provider_does_what_its_descriptor_says(name):
    descriptor, provider = DESCRIPTORS[name], providers.load(name, Pool())
    steps = sign_in_steps(provider)
    assert descriptor.has_program == bool(provider.programs)
    assert descriptor.sign_in == bool(steps)
    if steps:
        assert bool(descriptor.token_variable) != bool(steps.serve_tokens)
    if descriptor.bundled:
        assert descriptor.bundled in str(provider.programs[0])


def test_a_worker_imports_no_agents_sdk_before_it_needs_one():
    code = "import sys, longhaul.runtime.worker; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"acp", "claude_agent_sdk", "codex_cli_bin"} & set(imported)
