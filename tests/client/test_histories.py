"""What is taken from the histories that Claude Code and Codex write, and what is left out."""

import asyncio
import itertools
import json
import os

import codex_cli_bin
import pytest

from longhaul import Refusal
from longhaul.client import histories
from longhaul.client.histories import source
from longhaul.core.adoption import as_events
from longhaul.runtime.providers.claude.program import PROGRAMS
from longhaul_contracts.histories import BY_TYPE
from tests.histories import assistant, call, claude, outline, result, user, written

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


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history"


@pytest.fixture
def env(model, tmp_path):
    (tmp_path / "home/.codex").mkdir(parents=True)
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return {"PATH": os.defpath, "HOME": str(tmp_path / "home"), **model.env, **quiet}


async def test_claude_codes_own_history_is_read_across_a_compaction_and_a_rewind(env, tmp_path):
    async def run(prompt, *flags):
        argv = PROGRAMS[0], "-p", prompt, "--allowedTools", "Bash", *flags
        options = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.DEVNULL}
        await (await asyncio.create_subprocess_exec(*argv, env=env, cwd=tmp_path, **options)).wait()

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


async def test_codexs_own_history_is_read_across_a_revert_and_a_compaction(env, model, tmp_path):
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
            answer = line["result"] if line.get("id") == request["id"] else answer
            runs = runs and line.get("method") != "turn/completed"
        return answer

    async def turn(text):
        params = {**thread, "input": [{"type": "text", "text": text}]}
        return (await ask("turn/start", params, runs=True))["turn"]["id"]

    script = json.dumps([{"shell": "echo walrus; exit 3"}, {"say": "done"}])
    try:
        product = {"name": "test", "version": "1"}
        await ask("initialize", {"clientInfo": product, "capabilities": {"experimentalApi": True}})
        unasked = {"approvalPolicy": "never", "sandbox": "danger-full-access"}
        thread = {"threadId": (await ask("thread/start", unasked))["thread"]["id"]}
        await turn(script)
        await ask("thread/revert", {**thread, "beforeTurnId": await turn("a mistake")})
        await ask("thread/compact/start", thread, runs=True)
        await turn("second")
        await turn('[{"fail": "overloaded"}]')
    finally:
        process.stdin.close()
        await process.wait()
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
    monkeypatch.setattr(source, "LINE_BYTES", 50_000)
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
    def item(role, text, **more):
        content = [{"type": "input_text", "text": text}]
        payload = {"type": "message", "role": role, "content": content, **more}
        return {"type": "response_item", "payload": payload}

    def event(kind, **more):
        return {"type": "event_msg", "payload": {"type": kind, **more}}

    def turn(*items):
        return [event("task_started"), *items, event("task_complete")]

    hi = item("assistant", "hi", id="m1")
    records = [
        item("developer", "Rules"),
        item("user", "<environment_context>\n</environment_context>"),
        item("user", "# AGENTS.md instructions for /app"),
        *turn(item("user", "hello"), event("agent_message", message="hi"), hi, hi),
        *turn(item("user", "wrong"), item("user", "steered")),
        *turn(item("user", "wrong again")),
        event("thread_rolled_back", num_turns=2),
        {"type": "response_item", "payload": {"type": "new"}},
        *[event("task_started"), item("user", "go"), item("user", "stop"), event("turn_aborted")],
    ]
    assert await taken(written(path, records)) == (
        [*HELLO, ("queue", "go"), ("steer", "stop"), "interrupted"],
        [(18, "has an unknown or malformed record, of the type 'new'")],
    )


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
        return [each[0] for each in found if each[0] in ("ok", "denied", "interrupted")], skipped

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
