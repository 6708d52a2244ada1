"""A script goes on after the model has found its conversation too long."""

import pytest

from longhaul_contracts import events
from tests.runtime.sessions import logged, play

pytestmark = pytest.mark.confined


@pytest.mark.slow
@pytest.mark.parametrize("bench", ["claude", "codex"], indirect=True)
async def test_a_turn_that_outgrows_its_context_goes_on_and_repeats_no_call(bench):
    await bench.worker()
    session, runs = await bench.open(), bench.folder / "runs"
    steps = [{"shell": f"echo {n} >> {runs}; seq {n}0000 {n}4000"} for n in range(1, 7)]
    result = await (await play(session, {"context": 36_000}, *steps, {"say": "done"})).result()
    assert (result.status, result.text) == ("completed", "done"), result.error
    assert runs.read_text().split() == list("123456")
    # Codex's provider makes room by cutting long results.
    assert bench.subject.provider == "codex" or await logged(session, events.ContextCompacted)
    assert {"too long" in x or "context window" in x for x in bench.model.refusals} == {True}
    bench.model.refusals.clear()
