"""Finds, among the tools that a request of the Messages API offers, those that a step calls."""

import re

from longhaul.scripted import positions
from longhaul.scripted.anthropic import conversation
from longhaul.scripted.dialogue import Move
from longhaul.scripted.replies import Json, NotOffered
from longhaul.scripted.script import Ask, Shell, Tool

_SEARCH = "ToolSearch"
# How Claude Code lists the tools whose schemas it holds back.
_DEFERRED = re.compile(r"deferred tools are now available.*:((?:\n[\w-]+$)+)", re.MULTILINE)


class Tools:
    def __init__(self, request: Json) -> None:
        content = [x for each in request["messages"] for x in conversation.blocks(each["content"])]
        found = {
            each["tool_name"]
            for block in content
            if block["type"] == "tool_result"
            for each in conversation.blocks(block.get("content"))
            if each["type"] == "tool_reference"
        }
        listed = request.get("tools", [])
        self._loaded = [
            x["name"] for x in listed if not x.get("defer_loading") or x["name"] in found
        ]
        self._known = list(self._loaded)
        if _SEARCH in self._loaded:
            told = [conversation.text(each.get("content") or each.get("text")) for each in content]
            self._known += " ".join(_DEFERRED.findall("\n\n".join(told))).split()
            self._known += [each["name"] for each in listed]

    def uses(self, move: Move) -> list[tuple[str, str, Json]]:
        """The id, name and input of each call: the step's own, or first a search for its tools."""
        uses, deferred = [], []
        for part, call in move.calls.items():
            name, given = self._use(call)
            uses.append((move.id(part), name, given))
            if name not in self._loaded and not (isinstance(call, Tool) and call.force):
                if name not in self._known or move.looked_up:
                    raise NotOffered(name, self._loaded if move.looked_up else self._known)
                deferred.append(name)
        if deferred:
            query = "select:" + ",".join(dict.fromkeys(deferred))
            return [(move.id(positions.LOOKUP), _SEARCH, {"query": query})]
        return uses

    def _use(self, step: Shell | Tool | Ask) -> tuple[str, Json]:
        match step:
            case Shell():
                return "bash" if "bash" in self._known else "Bash", {"command": step.shell}
            case Tool():
                return step.tool if step.force else self._full_name(step.tool), step.input
            case Ask():
                options = [{"label": label, "description": ""} for label in step.options]
                question = {"question": step.ask, "header": "Question", "options": options}
                return "AskUserQuestion", {"questions": [{**question, "multiSelect": False}]}

    def _full_name(self, tool: str) -> str:
        """Claude Code calls a server's tool mcp__<server>__<tool>, and OpenCode <server>_<tool>."""
        served = [name for name in self._known if name.split("__", 2)[2:] == [tool]]
        served += [name for name in self._known if name.endswith(f"_{tool}") and "__" not in name]
        return tool if tool in self._known else min(served, key=len, default=tool)
