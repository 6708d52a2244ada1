from tests.conformance.subjects import Subject

SUBJECT = Subject(
    "Codex",
    "codex",
    lacks={"own_turns": "The end of a background command is logged, and starts no turn."},
    notes={
        "tools": "It does not ask before it lists or reads an MCP server's resources, or views an "
        "image (offered only where the policy allows it). Those are logged when reported. Polls of "
        "a running command are not logged. Terminals, web search and sub-agents are off.",
        "long_results": "For the product's tools. It shortens any other result its own way, and "
        "gives the log up to 1 MiB of a command's.",
        "loop_guard": "The model reads a warning one call later.",
        "mcp_servers": "Over standard streams or HTTP, not SSE.",
    },
)
