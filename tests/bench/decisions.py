"""One decision on a compound shell command under 200 rules, early and late in a session."""

import statistics
import time
from dataclasses import replace

from longhaul.core.session.decide import decide
from longhaul_contracts import events
from longhaul_contracts.bootstrap import Policy
from tests.bench.figures import Figure
from tests.core import story

CALLS = 200
POLICY = {
    "allow": [
        *(f"shell(tool{number} run *)" for number in range(96)),
        *(f"edit(package{number}/**/*.py)" for number in range(39)),
        *("shell(git diff*)", "shell(head *)", "shell(pytest *)", "shell(echo *)", "edit(out/**)"),
    ],
    "approve": [f"shell(deploy{number} * --prod*)" for number in range(20)],
    "deny": [
        *(f"shell(danger{number} *)" for number in range(20)),
        *(f"edit(/**/secret{number}/**)" for number in range(20)),
    ],
}


def call(step):
    log = f"out/{step}.log"
    command = (
        f"git diff --stat HEAD~{step} | head -20 && "
        f'pytest -q "tests/test_{step}.py" > {log} 2>&1; echo "exit $?"'
    )
    places = events.Places(folder="/srv/app", home="/home/agent", paths={log: f"/srv/app/{log}"})
    return story.call(f"c{step}", command).model_copy(update={"places": places})


def milliseconds(session, first):
    """The median over commands that were never seen, each with a policy decoded afresh."""
    times = []
    for step in range(first, first + CALLS):
        policy = Policy.model_validate_json(session.state.binding.policy.encode())
        state = replace(session.state, binding=replace(session.state.binding, policy=policy))
        proposal = call(step)
        start = time.perf_counter()
        [(started, _)] = decide(state, proposal, session.now_ms)
        times.append(time.perf_counter() - start)
        assert started.decided_by == "policy"
    return 1000 * statistics.median(times)


async def decisions(stack, rounds):
    session = story.given(*story.running(**POLICY))
    figures = []
    for step in range(1, 10_001):
        if step in (10, 10_000):
            samples = [milliseconds(session, step + each * CALLS) for each in range(rounds)]
            figures.append(Figure(f"decision at step {step:,}", samples, "ms", at_most=1))
        session.now_ms += 10
        assert session.when(call(step)) == [f"tool.started c{step}"]
        session.when(story.call_ended(f"c{step}").model_copy(update={"output": f"{step} passed"}))
    return figures
