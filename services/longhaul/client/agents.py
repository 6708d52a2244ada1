"""Looks after one provider's program on a pool's workers."""

from nats.aio.client import Client as Nats


class AgentProgram:
    def __init__(
        self, connection: Nats, tenant: str, provider: str, pool: str | None, timeout: float
    ) -> None:
        pass
