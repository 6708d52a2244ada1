"""A provider with no model: whatever the prompt, it strips trailing white space."""

import contextlib

from longhaul.extensions.agents import Provider, TurnResult
from longhaul_contracts.events import ToolUse

COMMAND = r"git grep -Ilz '[[:blank:]]$' | xargs -0r sed -i 's/[[:blank:]]*$//' --"


class Tidy:
    def __init__(self, launch):
        self._launch = launch

    async def run(self, turn):
        call_id = f"tidy-{turn.id}"
        tool = ToolUse(name="shell", kind="shell", input={"command": COMMAND})
        if denied := await turn.hold(call_id, tool):
            return TurnResult("completed", denied.reason)
        async with self._launch.sandbox.start(["sh", "-c", COMMAND], self._launch.cwd) as process:
            errors = await process.stderr.read()
            await process.wait()
        status = "error" if process.returncode else "ok"
        await turn.call_ended(call_id, status, errors.decode(errors="replace"))
        return TurnResult("completed", "Strip trailing white space")

    async def _nothing(self, *_):
        """Its turns are short, and it keeps no conversation."""

    steer = interrupt = suspend = settle = stop_task = _nothing


@contextlib.asynccontextmanager
async def start(launch):
    yield Tidy(launch)


PROVIDER = Provider(start)
