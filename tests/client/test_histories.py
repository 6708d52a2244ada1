"""What is taken from the histories that Claude Code and Codex write, and what is left out."""

import asyncio
import contextlib
import itertools
import json
import os

import codex_cli_bin
import pytest

from longhaul import Refusal
from longhaul.client import histories
from longhaul.client.histories import jsonl_reader
from longhaul.client.histories.entry_writer import TEXT_CHARS, LeftOut
from longhaul.core.session.adoption import as_events
from longhaul.runtime.providers.claude.program import PROGRAMS
from longhaul_contracts.histories import BY_TYPE
from tests.histories import (
    assistant,
    call,
    claude,
    event,
    item,
    message,
    outline,
    result,
    user,
    written,
)

HELLO = [("queue", "hello"), ("said", "hi"), "completed"]


class Store(dict):
    async def put(self, file):
        data = file.read()
        self[len(data)] = data


async def taken(path):
    """The conversation, and the line and reason of each thing that was reported."""
    with histories.read(path) as history:
        await history.upload(store := Store())
    lines = map(json.loads, store[history.stored.byte_size].splitlines())
    entries = [BY_TYPE[each["type"]].model_validate(each) for each in lines]
    return outline(as_events(entries)), [(each.line, each.reason) for each in history.skipped]


def left_out(path):
    with histories.read(path) as history:
        return history.left_out


def statuses(found):
    return [each[0] for each in found if each[0] in ("ok", "error", "denied", "interrupted")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def env(model, tmp_path):
    (tmp_path / "home/.codex").mkdir(parents=True)
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return {"PATH": os.defpath, "HOME": str(tmp_path / "home"), **model.env, **quiet}


@pytest.fixture
def run(env, tmp_path):
    async def run(prompt, *flags):
        argv = PROGRAMS[0], "-p", prompt, "--allowedTools", "Bash", *flags
        options = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.DEVNULL}
        await (await asyncio.create_subprocess_exec(*argv, env=env, cwd=tmp_path, **options)).wait()

    return run


async def test_claude_codes_own_history_is_read_across_a_compaction_and_a_rewind(run, tmp_path):
    script = json.dumps([{"shell": "echo walrus"}, {"shell": "exit 3"}, {"say": "done"}])
    await run(script)
    [path] = tmp_path.glob("home/.claude/projects/*/*.jsonl")
    for prompt in "/compact", "second":
        await run(prompt, "-c")
    records = map(json.loads, path.read_text().splitlines())
    second = [each["uuid"] for each in records if each["type"] == "assistant"][-1]
    await run("a mistake", "-c")
    await run("third", "--resume", path.stem, "--resume-session-at", second)
    assert "a mistake" in path.read_text()
    assert "compact_boundary" in path.read_text()
    assert await taken(path) == (
        [
            *[("queue", script), ("shell", {"command": "echo walrus"}), ("ok", "walrus")],
            *[("shell", {"command": "exit 3"}), ("error", "Exit code 3"), ("said", "done")],
            *["completed", ("queue", "second"), ("said", "second"), "completed"],
            *[("queue", "third"), ("said", "third"), "completed"],
        ],
        [],
    )
    assert left_out(path).items() >= {LeftOut.REWOUND: 2, LeftOut.SUMMARY: 1}.items()


async def test_claude_codes_own_slash_commands_and_refusals_are_read(run, tmp_path):
    (tmp_path / ".claude/commands").mkdir(parents=True)
    (tmp_path / ".claude/commands/fix.md").write_text("Mend $ARGUMENTS.")
    await run("/fix the gate")
    await run("/cost", "-c")
    steps = [
        {"shell": "rm gate"},
        {"tool": "Read", "input": {"file_path": str(tmp_path / "secret")}},
        {"tool": "Write", "input": {"file_path": str(tmp_path / "new"), "content": ""}},
        {"say": "done"},
    ]
    rules = "--permission-mode", "default", "--disallowedTools", "Bash(rm *)", "Read(secret)"
    await run(json.dumps(steps), "-c", *rules)
    [path] = tmp_path.glob("home/.claude/projects/*/*.jsonl")
    found, skipped = await taken(path)
    prompts = [each[1] for each in found if each[0] == "queue"]
    assert prompts == ["/fix the gate\n\nMend the gate.", json.dumps(steps)]
    assert (statuses(found), skipped, left_out(path)[LeftOut.COMMAND]) == (["denied"] * 3, [], 1)


@contextlib.asynccontextmanager
async def codex(env, model, tmp_path):
    """Gives a function that asks the real program. Whatever that asks in turn is declined."""
    (tmp_path / "AGENTS.md").write_text("A preamble.")
    (tmp_path / "home/.codex/config.toml").write_text(
        'model = "m"\nmodel_provider = "m"\nanalytics.enabled = false\n'
        "features = {plugins = false, apps = false}\n"
        f'model_providers.m = {{name = "m", base_url = "{model.url}/v1"}}\n'
    )
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": 2**22}
    argv = codex_cli_bin.bundled_codex_path(), "app-server"
    process = await asyncio.create_subprocess_exec(*argv, env=env, cwd=tmp_path, **pipes)
    ids = itertools.count()

    async def ask(method, params, runs=False):
        request = {"id": next(ids), "method": method, "params": params}
        process.stdin.write(json.dumps(request).encode() + b"\n")
        answer = None
        while runs or answer is None:
            line = json.loads(await asyncio.wait_for(process.stdout.readline(), 60))
            if "method" not in line:
                answer = line["result"]
            elif "id" in line:
                refusal = {"id": line["id"], "result": {"decision": "decline"}}
                process.stdin.write(json.dumps(refusal).encode() + b"\n")
            runs = runs and line.get("method") != "turn/completed"
        return answer

    try:
        product = {"name": "test", "version": "1"}
        await ask("initialize", {"clientInfo": product, "capabilities": {"experimentalApi": True}})
        yield ask
    finally:
        process.stdin.close()
        await process.wait()


@pytest.mark.parametrize("mode", ["legacy", "paginated"])
async def test_codexs_own_review_and_refusal_are_read(env, model, tmp_path, mode):
    script = json.dumps([{"shell": "touch gate"}, {"say": "done"}])
    async with codex(env, model, tmp_path) as ask:
        asking = {"approvalPolicy": "untrusted", "sandbox": "danger-full-access"}
        started = await ask("thread/start", {**asking, "historyMode": mode})
        thread = {"threadId": started["thread"]["id"]}
        await ask("turn/start", {**thread, "input": [{"type": "text", "text": script}]}, runs=True)
        target = {"type": "custom", "instructions": "Is the gate shut?"}
        await ask("review/start", {**thread, "target": target}, runs=True)
        await ask("thread/shellCommand", {**thread, "command": "true"}, runs=True)
    found, skipped = await taken(path := started["thread"]["path"])
    assert (statuses(found), skipped, left_out(path)[LeftOut.COMMAND]) == (["denied"], [], 1)
    assert [found[0], *found[3:]] == [
        *[("queue", script), ("said", "done"), "completed"],
        *[("queue", "Is the gate shut?"), ("said", "Is the gate shut?"), "completed"],
    ]


async def test_codexs_own_history_is_read_across_a_revert_and_a_compaction(env, model, tmp_path):
    async def turn(text):
        params = {**thread, "input": [{"type": "text", "text": text}]}
        return (await ask("turn/start", params, runs=True))["turn"]["id"]

    script = json.dumps([{"shell": "echo walrus; exit 3"}, {"say": "done"}])
    async with codex(env, model, tmp_path) as ask:
        unasked = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        thread = {"threadId": (await ask("thread/start", unasked))["thread"]["id"]}
        await turn(script)
        await ask("thread/revert", {**thread, "beforeTurnId": await turn("a mistake")})
        await ask("thread/compact/start", thread, runs=True)
        await turn("second")
        await turn('[{"fail": "overloaded"}]')
    older, newer = sorted(tmp_path.glob("home/.codex/sessions/*/*/*/*"), key=lambda p: len(p.name))
    found, skipped = await taken(newer)
    assert await taken(older) == (found, skipped)
    status, output = found.pop(2)
    assert (status, output.endswith("walrus\n"), skipped) == ("error", True, [])
    assert found[1][1]["cmd"] == "echo walrus; exit 3"
    assert [found[0], *found[2:]] == [
        *[("queue", script), ("said", "done"), "completed"],
        *[("queue", "second"), ("said", "second"), "completed"],
        *[("queue", '[{"fail": "overloaded"}]'), "failed"],
    ]
    assert left_out(newer).items() >= {LeftOut.REWOUND: 2, LeftOut.SUMMARY: 1}.items()
    older.unlink()
    assert "which is not there" in (await taken(newer))[1][0][1]


async def test_side_chains_and_meta_records_are_left_out(path):
    reminder = "<system-reminder>\nBe brief.\n</system-reminder>"
    records = claude(
        user("<command-name>/model</command-name>\n  <command-args></command-args>"),
        user("<local-command-stdout>Set.</local-command-stdout>"),
        user("A caveat", isMeta=True),
        user(f"{reminder}\nWhat is <system-reminder> for?\n{reminder}\n{reminder}"),
        call("c"),
        result("c", f"a\n\n{reminder}"),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "and hurry"}},
        user([{"type": "text", "text": "[Request interrupted by user]"}]),
        user("A sub-agent's task", isSidechain=True),
        assistant("Its reply", isSidechain=True),
    )
    assert await taken(written(path, [*records, records[3]])) == (
        [
            *[("queue", "What is <system-reminder> for?"), ("shell", {"command": "ls"})],
            *[("ok", "a"), ("steer", "and hurry"), "interrupted"],
        ],
        [],
    )
    assert left_out(path) == {LeftOut.SUB_AGENT: 2, LeftOut.COMMAND: 1, LeftOut.CONTEXT: 4}


def typed(name, args=""):
    return user(f"<command-name>{name}</command-name>\n<command-args>{args}</command-args>")


async def test_a_command_is_a_request_unless_claude_code_alone_answered_it(path):
    printed = user("<local-command-stdout>Done.</local-command-stdout>")
    records = claude(
        *[typed("/model", "opus"), printed],
        *[typed("/plan", "a <b> gate"), printed, assistant("Planned.")],
        *[user("<bash-input>ls</bash-input>"), user("<bash-stdout>gate</bash-stdout>")],
        *[typed("init"), user("[Request interrupted by user]")],
        *[typed("/fix", "the latch"), user("Mend the latch.", isMeta=True)],
    )
    assert (await taken(written(path, records)))[0] == [
        *[("queue", "/plan a <b> gate"), ("said", "Planned."), "completed"],
        *[("queue", "/init"), "interrupted"],
        *[("queue", "/fix the latch\n\nMend the latch."), "interrupted"],
    ]
    assert left_out(path) == {LeftOut.COMMAND: 2}


async def test_a_command_in_the_middle_of_a_turn_does_not_end_it(path):
    aside = {"type": "system", "subtype": "local_command"}
    aside["content"] = typed("/cost")["message"]["content"]
    records = claude(user("hello"), call("c"), aside, result("c", "a"), assistant("hi"))
    found, _ = await taken(written(path, records))
    assert found == [HELLO[0], ("shell", {"command": "ls"}), ("ok", "a"), *HELLO[1:]]
    assert left_out(path) == {LeftOut.COMMAND: 1}


async def test_what_the_log_cannot_hold_is_counted(path):
    records = claude(
        user([{"type": "image"}, {"type": "text", "text": "hello"}]),
        assistant({"type": "redacted_thinking"}),
        result("never made", "lost"),
        assistant("x" * (TEXT_CHARS + 1)),
    )
    kinds = LeftOut.MEDIA, LeftOut.REASONING, LeftOut.LONG_TEXT, LeftOut.RESULT
    assert left_out(written(path, records)) == dict.fromkeys(kinds, 1)


async def test_parallel_calls_keep_their_results_and_one_without_ends_unknown(path):
    records = claude(
        user("hello"),
        *(call(name, name, reply="m") for name in "abc"),
        result("b", "B", parentUuid="3"),
        result("a", "A", parentUuid="2"),
        assistant("hi"),
    )
    calls = [("shell", {"command": name}) for name in "abc"]
    assert (await taken(written(path, records)))[0] == [
        *[("queue", "hello"), *calls, ("ok", "B"), ("ok", "A"), ("said", "hi")],
        *[("unknown", ""), "completed"],
    ]


async def test_entries_that_are_each_others_parents_are_taken_once(path):
    records = claude(user("hello", parentUuid="2"), assistant("hi"))
    assert await taken(written(path, records)) == (HELLO, [])


async def test_what_is_whole_is_loaded_and_the_rest_reported_by_line(path, monkeypatch):
    monkeypatch.setattr(jsonl_reader, "LINE_BYTES", 50_000)
    records = claude(
        user("hello"),
        assistant("lost"),
        {"type": "new"},
        assistant({"type": "odd"}),
        assistant("hi"),
    )
    lines = [json.dumps(each).encode() for each in records]
    lines[1] = lines[1][:20] + b"\xff"
    rest = [b"[1]", b"[" * 40_000, b"x" * 60_000, b'{"type": "user"}', b'{"type": "assis']
    path.write_bytes(b"\n".join(lines + rest))
    assert await taken(path) == (
        HELLO,
        [
            (2, "is not JSON"),
            (3, "follows an entry that is not in the file"),
            (3, "has an unknown or malformed record, of the type 'new'"),
            (4, "has an unknown or malformed block, of the type 'odd'"),
            (6, "is not a JSON object"),
            (7, "is not JSON"),
            (8, "is over 0 MiB"),
            (9, "has an unknown or malformed record, of the type 'user'"),
            (10, "is cut short"),
        ],
    )


async def test_odd_text_and_line_ends_change_nothing(path):
    first, second = claude(user("a\u2028b\0c"), assistant("\ud83d \U0001f600 \\ud83d"))
    text = f"\ufeff{json.dumps(first, ensure_ascii=False)}\r\n\r\n \n\0\0{json.dumps(second)}"
    path.write_bytes(text.encode())
    said = ("said", "\ufffd \U0001f600 \\ud83d")
    assert await taken(path) == ([("queue", "a\u2028b\0c"), said, "completed"], [])


@pytest.mark.parametrize("odd", [2**60, float("inf"), json.loads("[" * 61 + "]" * 61)])
async def test_an_input_that_the_log_cannot_hold_is_kept_as_its_text(path, odd):
    found, _ = await taken(written(path, claude(user("hello"), call("c", odd))))
    assert found[1] == ("shell", {"json": json.dumps({"command": odd})})


async def test_codexs_rolled_back_turns_preambles_and_repeats_are_left_out(path):
    def turn(*items):
        return [event("task_started"), *items, event("task_complete")]

    hi = message("assistant", "hi", id="m1")
    records = [
        message("developer", "Rules"),
        message("user", "<environment_context>\n</environment_context>"),
        message("user", "# AGENTS.md instructions for /app"),
        *turn(message("user", "hello"), event("agent_message", message="hi"), hi, hi),
        *turn(message("user", "wrong"), message("user", "steered")),
        *turn(message("user", "wrong again")),
        event("thread_rolled_back", num_turns=2),
        {"type": "response_item", "payload": {"type": "new"}},
        *[
            event("task_started"),
            message("user", "go"),
            message("user", "stop"),
            event("turn_aborted"),
        ],
    ]
    assert await taken(written(path, records)) == (
        [*HELLO, ("queue", "go"), ("steer", "stop"), "interrupted"],
        [(18, "has an unknown or malformed record, of the type 'new'")],
    )
    assert left_out(path) == {LeftOut.REWOUND: 3, LeftOut.CONTEXT: 3}


ASKED = message("user", "hello"), event("user_message", message="hello")
ANSWERED = message("assistant", "hi"), event("agent_message", message="hi")


@pytest.mark.parametrize("asked", [ASKED, ASKED[::-1], ASKED[:1], ASKED[1:]])
@pytest.mark.parametrize("answered", [ANSWERED, ANSWERED[::-1], ANSWERED[:1], ANSWERED[1:]])
async def test_codexs_words_are_taken_once_from_an_item_or_an_event(path, asked, answered):
    preamble = event("user_message", message="<environment_context>\n</environment_context>")
    assert await taken(written(path, [preamble, *[*asked, *answered] * 2])) == (HELLO * 2, [])


async def test_an_item_of_several_parts_is_one_with_its_events(path):
    def parts(*texts):
        return [{"type": "input_text", "text": each} for each in texts]

    records = [
        item("message", role="user", content=[{"type": "input_image"}, *parts("hello")]),
        ASKED[1],
        *(event("agent_message", message=each) for each in ("One.", "Two.")),
        item("message", role="assistant", content=parts("One.", "Two.")),
        event("entered_review_mode", prompt="the gate"),
        *ANSWERED,
    ]
    assert (await taken(written(path, records)))[0] == [
        *[("queue", "[image]\nhello"), ("said", "One."), ("said", "Two."), "completed"],
        *[("queue", "/review the gate"), ("said", "hi"), "completed"],
    ]


@pytest.mark.parametrize("form", ["lines", "one object"])
async def test_codexs_older_rollouts_are_read(path, form):
    header = {"id": "5973b6c0", "timestamp": "2025-05-07T17:24:21.000Z", "instructions": None}
    ran = json.dumps({"output": "no", "metadata": {"exit_code": 2}})
    items = [
        message("user", "hello", id=None)["payload"],
        {"type": "function_call", "name": "container.exec", "call_id": "a", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": ran},
        {"type": "local_shell_call", "id": "b", "call_id": None, "action": {"command": ["ls"]}},
        {"type": "function_call_output", "call_id": "b", "output": {"content": "gate"}},
        message("assistant", "hi", id=None)["payload"],
    ]
    if form == "lines":
        written(path, [header, {"record_type": "state"}, *items])
    else:
        path.write_text(json.dumps({"session": header, "items": items}, indent=2))
    calls = [("shell", {}), ("error", ran), ("shell", {"command": ["ls"]}), ("ok", "gate")]
    assert await taken(path) == ([HELLO[0], *calls, *HELLO[1:]], [])


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("The user doesn't want to proceed with this tool use. It was rejected.", "denied"),
        ("Permission to use Bash with command rm a\nrm b has been denied.", "denied"),
        ("Claude requested permissions to use Bash, but you haven't granted it yet.", "denied"),
        ("[Request interrupted by user for tool use]", "interrupted"),
        ("Exit code 1\nPermission to use the printer has been denied.", "error"),
    ],
)
async def test_an_unmarked_refusal_by_claude_code_is_known_by_its_words(path, output, status):
    block = {"type": "tool_result", "tool_use_id": "a", "content": output, "is_error": True}
    records = claude(user("go"), call("a"), user([block]))
    assert statuses((await taken(written(path, records)))[0]) == [status]


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("exec command rejected by user", "denied"),
        ({"content": "patch rejected by user", "success": False}, "denied"),
        ("patch rejected: writing outside of the project", "denied"),
        ("`rm -rf /` rejected: blocked by policy", "denied"),
        (
            'Wall time: 0\nOutput:\n[{"type":"text","text":"user cancelled MCP tool call"}]',
            "denied",
        ),
        ('{"output":"aborted","metadata":{}}', "denied"),
        ('exec_command failed: CreateProcess { message: "No such file" }', "error"),
        ("Exit code: 0\nOutput:\npatch rejected by user", "ok"),
        ("The order was rejected by user", "ok"),
    ],
)
async def test_a_refusal_by_codex_is_known_by_its_words(path, output, status):
    records = [
        item("function_call", call_id="a", name="shell", arguments="{}"),
        item("function_call_output", call_id="a", output=output),
    ]
    assert statuses((await taken(written(path, records)))[0]) == [status]


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"", "is not a history of Claude Code or Codex"),
        (b'\x89PNG\r\n{"type": "user"}\n', "is not a history of Claude Code or Codex"),
        (json.dumps(claude(user("x", isSidechain=True))[0]).encode(), "has no conversation"),
    ],
)
def test_a_file_that_is_no_history_is_refused(path, content, why):
    path.write_bytes(content)
    with pytest.raises(Refusal, match=why):
        histories.read(path)


async def test_a_stopped_call_is_told_from_a_denied_one_and_bookkeeping_from_damage(path):
    async def read(records):
        found, skipped = await taken(written(path, records))
        return statuses(found), skipped

    rejected = {"toolDenialKind": "user-rejected"}
    stopped = result("b", "", toolCallEnded="stopped_during_run", **rejected)
    records = claude(user("go"), call("a"), result("a", "", **rejected), call("b"), stopped)
    assert await read(records) == (["denied", "interrupted"], [])

    refusal = r'exec_command failed: CreateProcess { message: "Rejected(\"rejected by user\")" }'
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "go"}]},
        {"type": "function_call", "call_id": "a", "name": "exec_command", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": refusal},
    ]
    records = [{"type": kind, "payload": {}} for kind in ("session_meta", "retained_context")]
    records += [{"type": "response_item", "payload": each} for each in items]
    assert await read(records) == (["denied"], [])
