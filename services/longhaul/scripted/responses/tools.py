"""Finds, among the tools that a request of the Responses API offers, those that a step calls.

Codex offers some models its tools only within `exec`, which runs JavaScript. A step then becomes
a script that makes the call.
"""

import json
import re

from longhaul.scripted import positions
from longhaul.scripted.dialogue import Move
from longhaul.scripted.replies import Json, NotOffered
from longhaul.scripted.responses.conversation import SHELL_CALL, YIELD_MS, texts
from longhaul.scripted.script import Ask, Shell, Tool

# These take a text, which a step gives as `input.input`.
_FREEFORM = ("exec", "apply_patch")
_SEARCH = "tool_search"
# The tools that are described within `exec`, and those that a script has found in `ALL_TOOLS`.
_NESTED = re.compile(r"^### `([\w-]+)`", re.MULTILINE)
_FOUND = re.compile(r"^Found the tool (\w+)$", re.MULTILINE)
_DEFERRED = "Deferred tool namespaces:"
_LOOK_UP = """for (const {{name}} of ALL_TOOLS)
  if ({}.some(each => name == each || name.endsWith("__" + each))) text("Found the tool " + name)"""
# By default Codex gives the model 10,000 tokens of what a script prints.
_PRAGMA = '// @exec: {"max_output_tokens": 100000}'
_SHELL = """async cmd => {
  let last = await tools.exec_command({cmd, yield_time_ms: 30000}), output = last.output
  while (last.session_id !== undefined) {
    last = await tools.write_stdin({session_id: last.session_id, yield_time_ms: 30000})
    output += last.output
  }
  return `Exit code ${last.exit_code}\\n${output}`
}"""
_SHOW = """for (const {value, reason} of results)
  if (reason) text(String(reason))
  else if (value?.image_url) image(value.image_url)
  else for (const each of value?.content ?? [value]) text(each?.text ?? each)"""


class Tools:
    def __init__(self, request: Json) -> None:
        self._direct: list[str] = []
        self._nested: list[str] = []
        self._defers = False
        for holder in (request, *request["input"]):
            for offer in holder.get("tools") or []:
                space = offer["name"] + "__" if offer.get("name", "").startswith("mcp__") else ""
                for tool in offer.get("tools", [offer]):
                    self._direct.append(space + (tool.get("name") or tool["type"]))
                    if tool.get("name") == "exec":
                        self._nested += _NESTED.findall(tool.get("description", ""))
            if holder.get("type") == "custom_tool_call_output":
                self._nested += _FOUND.findall("\n".join(texts(holder["output"])))
            elif holder.get("role") == "developer":
                self._defers |= any(_DEFERRED in each for each in texts(holder.get("content")))

    def items(self, move: Move) -> list[Json]:
        """The step's calls, or first a search for its tools."""
        uses = {part: self._use(call) for part, call in move.calls.items()}
        forced = {part for part, x in move.calls.items() if isinstance(x, Tool) and x.force}
        offered = [*self._direct, *self._nested]
        if missing := [
            x for part, (x, _) in uses.items() if x not in offered and part not in forced
        ]:
            return [self._look_up(move, missing)]
        nested = [
            x for x, (name, _) in uses.items() if name not in self._direct and x not in forced
        ]
        if len(nested) == len(uses):
            return [_script(move.id(), [(move.calls[part], *uses[part]) for part in nested])]
        return [
            _script(move.id(part), [(call, *uses[part])])
            if part in nested
            else _call(
                SHELL_CALL if isinstance(call, Shell) else "call_", move.id(part), *uses[part]
            )
            for part, call in move.calls.items()
        ]

    def _look_up(self, move: Move, names: list[str]) -> Json:
        call_id = move.id(positions.LOOKUP)
        if _SEARCH in self._direct and not move.looked_up:
            return {
                "type": "tool_search_call",
                "call_id": f"call_{call_id}",
                "execution": "client",
                "arguments": {"query": " ".join(names)},
            }
        if "exec" in self._direct and self._defers and not move.looked_up:
            return _call("call_", call_id, "exec", {"input": _LOOK_UP.format(json.dumps(names))})
        raise NotOffered(names[0], [*self._direct, *self._nested])

    def _use(self, step: Shell | Tool | Ask) -> tuple[str, Json]:
        match step:
            case Shell():
                return "exec_command", {"cmd": step.shell, "yield_time_ms": YIELD_MS}
            case Tool():
                return step.tool if step.force else self._full_name(step.tool), step.input
            case Ask():
                # Codex refuses a question with no options.
                options = [{"label": each, "description": ""} for each in step.options or ["Other"]]
                question = {"id": "question", "header": "Question", "question": step.ask}
                return "request_user_input", {"questions": [{**question, "options": options}]}

    def _full_name(self, name: str) -> str:
        name, offered = name.replace("-", "_"), [*self._direct, *self._nested]
        served = (each for each in offered if each.split("__", 2)[2:] == [name])
        return name if name in offered else next(served, name)


def _call(prefix: str, call_id: str, name: str, given: Json) -> Json:
    call = {"call_id": prefix + call_id, "name": name}
    if name in _FREEFORM:
        return {"type": "custom_tool_call", **call, "input": str(given.get("input", ""))}
    if found := re.fullmatch(r"(mcp__.+?)__(.+)", name):
        call |= {"namespace": found[1], "name": found[2]}
    return {"type": "function_call", **call, "arguments": json.dumps(given)}


def _script(call_id: str, calls: list[tuple[Shell | Tool | Ask, str, Json]]) -> Json:
    made = [
        f"shell({json.dumps(step.shell)})"
        if isinstance(step, Shell)
        else f"tools.{name}({json.dumps(given.get('input', '') if name in _FREEFORM else given)})"
        for step, name, given in calls
    ]
    lines = [_PRAGMA]
    if any(isinstance(step, Shell) for step, _, _ in calls):
        lines.append(f"const shell = {_SHELL}")
    lines += [f"const results = await Promise.allSettled([{', '.join(made)}])", _SHOW]
    return _call("call_", call_id, "exec", {"input": "\n".join(lines)})
