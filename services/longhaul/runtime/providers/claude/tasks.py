"""Follows one Claude Code process's background tasks and sub-agents."""

from collections.abc import Callable
from typing import Literal

from longhaul.extensions.agents import Notice
from longhaul.runtime.providers.claude.state import SavedState
from longhaul.runtime.providers.claude.transport import Frame
from longhaul_contracts.events import TaskEnded, TaskStarted

Ending = Literal["completed", "failed", "stopped"]

_SUB_AGENTS = ("local_agent", "local_workflow")
_ENDINGS: dict[str, Ending] = {
    "completed": "completed",
    "failed": "failed",
    "stopped": "stopped",
    "killed": "stopped",
}


class Tasks:
    def __init__(self, notify: Callable[[Notice], None], state: SavedState) -> None:
        self.running: set[str] = set()
        # Whether a sub-agent works in the background, or what one found has yet to be taken up.
        self.hold_the_turn = False
        self._notify = notify
        self._state = state

    def take(self, frame: Frame) -> None:
        match frame:
            case {"subtype": "session_state_changed", "state": "idle"}:
                self.hold_the_turn = False
            case {"subtype": "task_started", "task_id": task_id}:
                self.running.add(task_id)
                if frame.get("task_type") in _SUB_AGENTS:
                    self._state.sub_agents.append(task_id)
                    self.hold_the_turn |= frame.get("is_backgrounded", True)
                self._notify(TaskStarted(task_id=task_id, description=frame.get("description")))
            case {"subtype": "task_notification", "task_id": task_id, "status": status} | {
                "subtype": "task_updated",
                "task_id": task_id,
                "patch": {"status": status},
            } if task_id in self.running and status in _ENDINGS:
                self.running.remove(task_id)
                self._state.sub_agents = [
                    each for each in self._state.sub_agents if each != task_id
                ]
                self._notify(TaskEnded(task_id=task_id, status=_ENDINGS[status]))

    def end_all(self, status: Ending) -> None:
        """With their process. The state keeps the sub-agents, for the next one to tell of."""
        while self.running:
            self._notify(TaskEnded(task_id=self.running.pop(), status=status))
