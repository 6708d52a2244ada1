from tests import programs
from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "OpenCode",
    "acp:opencode",
    lacks={
        "questions": "OpenCode does not pass questions on to ACP, so its question tool is off.",
        "steer": "ACP cannot add to a running turn, so a steer is queued as the next turn.",
        "own_turns": "OpenCode has no background tasks, and its sub-agents are off.",
    },
    notes={
        "tools": (
            "OpenCode does not ask about a shell command that names no program, such as `> file`. "
            "It is not run, and is logged as an error."
        ),
        "permissions": "A denial also fails the calls that wait beside it.",
        "long_results": "It keeps 2 MiB of a result.",
        "budgets": "It counts a reply only once its calls have ended, so it stops one reply later.",
    },
    pool=lambda model: {"programs": {"acp:opencode": programs.opencode()}},
    agent={"env": programs.OPENCODE_ENV},
)
