from pathlib import Path

from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "muse (a stand-in)",
    "muse",
    lacks={
        "tools": "It runs its own tools, and tells of none.",
        "parallel_calls": "It tells of no call.",
        "model_trouble": "It tells of no retry.",
        "permissions": "It cannot ask. A policy that denies or asks about a tool fails its turns.",
        "questions": "It cannot ask.",
        "steer": "The steer is queued.",
        "product_tools": "It cannot ask, so it is given none.",
        "mcp_servers": "It cannot ask, so it is given none.",
        "usage": "It reports none.",
        "policy": "It cannot ask, so such a policy, the operator's too, fails its turns.",
        "approval_notes": "It cannot ask.",
        "long_results": "It tells of no result.",
        "loop_guard": "It tells of no call.",
        "budgets": "Only seconds. Any other limit fails its turns.",
        "takeover": "The turn starts again, with a note, so a call may repeat.",
        "own_turns": "It has no background tasks.",
    },
    pool=lambda _: {"programs": {"muse": Path(__file__).parents[1] / "muse_stand_in.py"}},
    has_model=False,
)
