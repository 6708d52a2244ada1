import asyncio

import pytest

from longhaul.runtime.providers.streams import Broken, read_line
from longhaul_contracts.limits import MIB


async def test_a_line_is_bounded_by_our_limit_and_not_by_its_sandboxs_stream():
    stream = asyncio.StreamReader()  # As another package's sandbox may make it: 64 KiB a line.
    stream.feed_data(b"x" * (MIB - 1) + b"\nshort\n" + b"y" * (MIB + 1))
    assert await read_line(stream, MIB) == b"x" * (MIB - 1) + b"\n"
    assert await read_line(stream, MIB) == b"short\n"
    with pytest.raises(Broken, match="more than 1 MiB"):
        await read_line(stream, MIB)
    stream.feed_data(b"cut off")
    stream.feed_eof()
    assert await read_line(stream, MIB) == b""
