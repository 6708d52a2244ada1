"""The interface between a tenant's stored sign-in and an agent that runs on it."""

from typing import Protocol


class SignIn(Protocol):
    """Renewing a sign-in revokes its access token, whichever session's need it was renewed for."""

    async def renewed(self, *, refused: bool) -> str | None:
        """The token to give the agent in place of the one that it has, if there is another.

        It waits for a renewal that is under way. With `refused`, the model has just refused the
        agent: it starts a renewal if none has happened, or raises `AgentError`.
        """
