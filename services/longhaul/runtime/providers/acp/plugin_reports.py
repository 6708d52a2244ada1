"""Takes what our plugin in OpenCode reports: failed requests to the model, and failed servers."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from longhaul.extensions.agents import Launch, Turn
from longhaul.runtime.providers import failures
from longhaul.runtime.providers.jsonrpc import Json
from longhaul_contracts.events import McpServerFailed

METHOD = "_longhaul/report"

_Seconds = Annotated[float, Field(ge=0, le=1e9)]


class _Report(BaseModel):
    what: Literal["asking", "failed", "retrying", "server-failed"]
    message: str = ""
    server: str = ""
    status: Annotated[int, Field(ge=100, lt=1000)] | None = None
    retry_after: _Seconds = Field(0, alias="retryAfter")
    seconds: _Seconds = 0


class Reports:
    """Those of one turn. `on_repeat` is called when a failed request is made again."""

    def __init__(
        self,
        turn: Turn,
        launch: Launch,
        redacted: Callable[[str], str],
        on_repeat: Callable[[], None],
    ) -> None:
        self._turn, self._launch = turn, launch
        self._redacted, self._on_repeat = redacted, on_repeat
        # Of the last request, and how often the agent has given up since its last reply.
        self._failure: _Report | None = None
        self._failures = 0
        self._repeating = False

    @property
    def unauthorized(self) -> bool:
        return bool(self._failure and self._failure.status == 401)

    async def take(self, params: Json) -> None:
        try:
            report = _Report.model_validate(params)
        except ValidationError:  # It only shows that the agent is alive.
            return
        report.message = self._redacted(report.message)[: failures.QUOTED_CHARS]
        match report.what:
            case "asking":
                if self._repeating:
                    self._on_repeat()
                else:
                    self._failures = 0
                self._failure, self._repeating = None, False
            case "failed":
                self._failure, self._repeating = report, True
            case "retrying":
                failure = self._failure or report
                await self._turn.retrying(failure.message, failure.status, report.seconds)
            case "server-failed":
                self._launch.notify(McpServerFailed(server=report.server, message=report.message))

    async def retry_delay(self) -> float | None:
        """Once the agent has given up: logs a retry and gives its wait, if the failure may pass."""
        failure = self._failure
        if not failure or (failure.status and not failures.is_passing(failure.status)):
            return None
        self._failures += 1
        seconds = max(failures.backoff_seconds(self._failures), failure.retry_after)
        await self._turn.retrying(failure.message, failure.status, seconds)
        # The next prompt may fail before it makes a request.
        self._failure = None
        return seconds
