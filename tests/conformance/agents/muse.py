from pathlib import Path

from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "muse (a stand-in)",
    "muse",
    lacks={
        "tools": "It runs its own tools, and does not report them.",
        "parallel_calls": "It does not report tool calls.",
        "model_trouble": "It does not report retries.",
        "permissions": "It cannot ask. A policy that denies or asks about a tool fails its turns.",
        "questions": "It cannot ask questions.",
        "steer": "The steer is queued.",
        "product_tools": "It cannot ask for permission, so it is given none.",
        "mcp_servers": "It cannot ask for permission, so it is given none.",
        "usage": "It does not report usage.",
        "policy": "It cannot ask, so such a policy, the operator's too, fails its turns.",
        "approval_notes": "It cannot ask for permission.",
        "long_results": "It does not report tool results.",
        "loop_guard": "It does not report tool calls.",
        "budgets": "Only a limit in seconds works. Any other limit fails its turns.",
        "takeover": "The turn starts again, with a note, so a call may repeat.",
        "own_turns": "It has no background tasks.",
    },
    pool=lambda _: {"programs": {"muse": Path(__file__).parents[1] / "muse_stand_in.py"}},
    has_model=False,
)
