"""A turn that cannot run ends as failed, and says what to do."""

import asyncio

import pytest

from longhaul.scripted.model import INVALID_KEY, serve_model
from tests.e2e.machine import script


def assert_failed(run, code, *words):
    assert run.status == 1, run.err
    *_, why, ending = run.out.splitlines()
    assert ending.startswith("Turn failed")
    assert why.endswith(f"({code})")
    assert [each for each in words if each not in why] == []


@pytest.mark.slow
def test_a_missing_program(machine):
    run = machine.turn("hello", env={"LONGHAUL_POOLS__DEFAULT__PROGRAMS__CLAUDE": "/no/claude"})
    assert_failed(run, "longhaul.agent-missing", "/no/claude", "Set its path")


@pytest.mark.slow
async def test_a_wrong_key(machine):
    async with serve_model() as model:
        env = {**model.env, "ANTHROPIC_API_KEY": INVALID_KEY}
        run = await asyncio.to_thread(machine.turn, "hello", env=env)
    assert_failed(run, "longhaul.model-authentication", "Set a valid ANTHROPIC_API_KEY")


@pytest.mark.slow
def test_a_model_error(machine):
    run = machine.turn(script({"fail": "out of cheese"}), "--scripted-model")
    assert_failed(run, "longhaul.model-error", "out of cheese", "prompt again")
