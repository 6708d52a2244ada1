from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "Claude Code",
    "claude",
    notes={
        "tools": "Every call that runs is held. One that it rejects itself, as malformed, "
        "neither runs nor is logged.",
        "long_results": "For the product's tools, and commands that succeed with up to 8 MiB. "
        "Of another MCP server's result it takes 45,000 bytes. "
        "It shortens any other result its own way, and the log has what the model got.",
        "own_turns": "One that races a prompt is not logged, and its calls are denied.",
    },
)
