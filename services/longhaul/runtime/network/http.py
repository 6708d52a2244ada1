"""One side of an HTTP/1.1 connection, on h11."""

import h11

from longhaul.runtime.network import streams
from longhaul.runtime.network.streams import Stream


class ProxyError(Exception):
    """The proxy answers by itself."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Peer:
    def __init__(self, stream: Stream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.state = h11.Connection(our_role)

    async def receive(self) -> h11.Event | None:
        """None once what follows is not this message's."""
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await streams.read(self.stream))
        return event if isinstance(event, h11.Event) else None

    async def send(self, event: h11.Event) -> None:
        if data := self.state.send(event):
            await self.stream.send(data)

    async def refuse(self, why: ProxyError) -> None:
        """Most clients show only the status line of a proxy's answer, so the reason is in it."""
        text = " ".join(f"longhaul: {why}".split()).encode("ascii", "replace")
        headers = [("content-type", "text/plain"), ("connection", "close")]
        await self.send(h11.Response(status_code=why.status, reason=text, headers=headers))
        await self.send(h11.Data(data=text + b"\n"))
        await self.send(h11.EndOfMessage())

    def start_again(self) -> bool:
        """False unless the connection can carry another request."""
        if is_done := self.state.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.state.start_next_cycle()
        return is_done

    def rest(self) -> Stream:
        """For a connection that has stopped being HTTP."""
        return streams.prefixed(self.stream, self.state.trailing_data[0])
