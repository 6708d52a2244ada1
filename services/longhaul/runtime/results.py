"""Shortens a long result for the agent. The log keeps the whole."""

from longhaul_contracts import limits, rpc

HEAD_SHARE = 0.8
MARKER = "\n\n[{} bytes of this result are left out here.]\n\n"
# An agent's own cap must let this much through.
MOST_BYTES = limits.TOOL_RESULT_BYTES + 1000


def shortened(text: str, most: int = limits.TOOL_RESULT_BYTES) -> str:
    data = text.encode(errors="replace")
    if len(data) <= most:
        return text
    first = round(most * HEAD_SHARE)
    head, tail = (part.decode(errors="ignore") for part in (data[:first], data[first - most :]))
    return head + MARKER.format(len(data) - len(head.encode()) - len(tail.encode())) + tail


def shortened_result(result: rpc.ToolResult) -> rpc.ToolResult:
    """The same object, if its text is short enough. Images stay."""
    if (short := shortened(whole := result.text)) is whole:
        return result
    images = [each for each in result.content if isinstance(each, rpc.ImageContent)]
    return result.model_copy(update={"content": [rpc.TextContent(text=short), *images]})
