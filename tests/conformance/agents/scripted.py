from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "scripted",
    "scripted",
    lacks={
        "mcp_servers": "A call of one's tool ends as an error.",
        "own_turns": "It has no background tasks.",
    },
    has_model=False,
)
