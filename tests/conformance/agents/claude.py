from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "Claude Code",
    "claude",
    notes={"own_turns": "One that races a prompt is not logged, and its calls are denied."},
)
