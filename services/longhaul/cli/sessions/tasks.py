"""`longhaul tasks`: the background tasks of a session's agent, and stopping one."""

from longhaul.cli import exits
from longhaul.cli.installations import attached
from longhaul.cli.tables import print_table
from longhaul.cli.terminal import one_line, print_json
from longhaul.settings import Settings
from longhaul_contracts import limits
from longhaul_contracts.errors import Code, Refusal

_DESCRIPTION_CHARS = 80


async def main(settings: Settings, session_id: str, stop: str | None, as_json: bool) -> int:
    async with attached(settings, session_id) as session:
        try:
            if stop is not None:
                await session.stop_task(stop)
        except Refusal as refusal:
            if refusal.code != Code.UNKNOWN_REQUEST:
                raise
            why = f"No task {stop!r} is running. Without --stop, this lists those that are."
            raise exits.Failure(why) from None
        tasks = await session.tasks()
    if as_json:
        for task in tasks:
            print_json(task.model_dump(exclude_none=True))
        return 0
    if stop is not None:
        print(f"Asked the agent to stop {stop!r}.")
    rows = [
        (
            one_line(each.task_id, limits.ID_CHARS),
            "stopping" if each.stopping else "running",
            one_line(each.description or "", _DESCRIPTION_CHARS),
        )
        for each in tasks
    ]
    print_table(("TASK", "STATE", "DESCRIPTION"), rows, "No tasks are running.")
    return 0
