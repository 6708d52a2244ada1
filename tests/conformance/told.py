"""Reads from a request what the model has been told: its calls, their results, and notes."""

import itertools
import json
import re
from dataclasses import dataclass

from longhaul.scripted import notes, positions
from longhaul.scripted.anthropic.conversation import blocks
from longhaul.scripted.responses.conversation import texts

# What stands in for the result of a call whose process ended before it ran.
NO_RESULT = re.compile(
    r"aborted|\[Tool execution was interrupted\]|.*This call did not run.*", re.DOTALL
)
SAYS_UNRUN = re.compile(r"have not run|has not run|never started|did not run")
# Claude Code gives a call that a budget stops either result, by a race with the interrupt.
_STOPPED = re.compile(r".*The turn is over, so no tool.*|The user doesn't want to proceed.*")
_NESTED = re.compile(r"allSettled\(\[(.*)\]\)")
_NESTED_CALL = re.compile(r"(shell|tools\.\w+)\(")
_TIMING = re.compile(r"(Chunk ID|Wall time|Original token count).*\n| after [\d.]+s$")


@dataclass
class Call:
    id: str
    name: str
    input: str
    # How many scripts had been sent. Two turns may have the same one.
    scripts: int
    result: str | None = None

    @property
    def step(self):
        return self.scripts, *positions.of(self.id)[:2]


def read(request):
    """The calls and the notes, in the order in which the model learned of their outcomes."""
    return list(
        _messages(request["messages"]) if "messages" in request else _items(request["input"])
    )


def outcomes(told):
    """Each call with its result. An attempt that a pause cut short gives way to the next."""
    calls = [each for each in told if isinstance(each, Call)]
    kept = [each for at, each in enumerate(calls) if not _is_made_again(each, calls[at + 1 :])]
    steps = itertools.groupby(kept, lambda each: each.step)
    return [x for _, step in steps for x in sorted((e.name, e.input, e.result) for e in step)]


def contradictions(told):
    calls = [each for each in told if isinstance(each, Call)]
    for at, call in enumerate(calls):
        if _is_made_again(call, calls[at + 1 :]) and not NO_RESULT.fullmatch(call.result):
            yield f"{call.input} had not run, yet its result is {call.result!r}"
    for at, note in enumerate(told):
        unrun = [] if isinstance(note, Call) else filter(SAYS_UNRUN.search, note.split("\n\n"))
        latest = {each.input: each for each in told[:at] if isinstance(each, Call)}
        for words, call in itertools.product(unrun, latest.values()):
            is_named = call.id in words or call.input in words
            if is_named and not NO_RESULT.fullmatch(call.result):
                yield f"A note says {words!r}, yet the result is {call.result!r}"


def _is_made_again(call, later):
    after = itertools.takewhile(lambda each: each.step == call.step, later)
    return any((each.name, each.input) == (call.name, call.input) for each in after)


def _messages(messages):
    calls, scripts = {}, 0
    for block in (each for message in messages for each in blocks(message["content"])):
        text = block.get("text", "")
        scripts += text.startswith("[{")
        if block["type"] == "tool_use":
            given = block["input"].get("command", block["input"])
            calls[block["id"]] = Call(block["id"], block["name"], json.dumps(given), scripts)
        elif block["type"] == "tool_result":
            whole = "\n".join(x.get("text") or x["type"] for x in blocks(block.get("content")))
            result, _, text = whole.partition("<system-reminder>")
            calls[block["tool_use_id"]].result = _STOPPED.sub("stopped", result.strip())
            yield calls[block["tool_use_id"]]
        if notes.show("") in text:
            yield text


def _items(items):
    calls, scripts = {}, 0
    for item in items:
        if item.get("role") == "user":
            scripts += any(each.startswith("[{") for each in texts(item["content"]))
            yield from filter(notes.is_note, texts(item["content"]))
        elif not positions.of(call_id := item.get("call_id", "")):
            pass  # It asks after a command that is still running.
        elif not item["type"].endswith("_output"):
            calls[call_id] = list(_calls(item, scripts))
        else:
            results = [_TIMING.sub("", each).strip() for each in texts(item.get("output"))]
            made = calls[call_id]
            # A script prints a heading, and then the result of each of its calls.
            each_one = len(made) > 1 and len(results) == len(made) + 1
            for at, call in enumerate(made, 1):
                is_script = results and results[0].startswith("Script completed")
                call.result = results[at] if each_one else "\n".join(results[bool(is_script) :])
                yield call


def _calls(item, scripts):
    given = item.get("input") or str(item.get("arguments"))
    if not (nested := _NESTED.search(given)):
        yield Call(item["call_id"], item.get("name", item["type"]), given, scripts)
        return
    rest = nested[1]
    while found := _NESTED_CALL.search(rest):
        value, end = json.JSONDecoder().raw_decode(rest, found.end())
        yield Call(item["call_id"], found[1], json.dumps(value), scripts)
        rest = rest[end:]
