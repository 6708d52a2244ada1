"""Shortens long results for the agent. The log keeps the whole."""

from longhaul_contracts import limits, rpc

HEAD_SHARE = 0.8
MARKER = "\n\n[{} bytes of this result are left out here.]\n\n"
# More than a marker takes.
MARKER_BYTES = 1000


class Batch:
    """The results of one reply's calls, which share the room that one long result has.

    A conversation is compacted between replies, and never within one, so the results of a single
    reply must not outgrow the model's context however many there are.
    """

    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes

    def shortened(self, text: str, most: int = limits.SAFE_INTEGER) -> str:
        """The same object, if it fits."""
        short = shortened(text, min(most, max(self._room, limits.SHORTEST_RESULT_BYTES)))
        self._room -= size(short)
        return short

    def shortened_result(self, result: rpc.ToolResult) -> rpc.ToolResult:
        """The same object, if its text fits. Images stay."""
        if (short := self.shortened(whole := result.text)) is whole:
            return result
        images = [each for each in result.content if isinstance(each, rpc.ImageContent)]
        return result.model_copy(update={"content": [rpc.TextContent(text=short), *images]})


def agents_cap(most_bytes: int) -> int:
    """For an agent's own limit on results, so that it does not cut a shortened one again."""
    return most_bytes + MARKER_BYTES


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def shortened(text: str, most: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= most:
        return text
    first = round(most * HEAD_SHARE)
    head, tail = (part.decode(errors="ignore") for part in (data[:first], data[first - most :]))
    return head + MARKER.format(len(data) - len(head.encode()) - len(tail.encode())) + tail
