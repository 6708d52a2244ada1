"""The model gets from Claude Code, through longhaul, what it gets from the bare program."""

import asyncio
import json
import re
import subprocess

from longhaul.runtime.providers import claude
from longhaul.scripted.model import serve_model

FILES = {
    "CLAUDE.md": "House rule 7",
    "src/CLAUDE.md": "Rule 8, for the source",
    "src/a.py": "needle = 1\n",
    ".claude/rules/style.md": "Rule 9",
    ".claude/skills/zebra/SKILL.md": "---\nname: zebra\ndescription: Paints stripes\n---\nPaint.",
    ".claude/agents/yak.md": "---\nname: yak\ndescription: Shaves yaks\n---\nShave.",
    ".claude/settings.json": json.dumps({"language": "Welsh", "env": {"FLAVOUR": "mint"}}),
}
OWN_SKILL = "---\nname: heron\ndescription: Catches fish\n---\nWait."

# Thinking is summarised for the log, and the metadata names the process.
FIELDS = {"messages", "system", "tools", "thinking", "metadata"}
DIFFERENCES = {
    r"^(tool: )?(ScheduleWakeup|Cron[A-Z][a-z]+)\b": "No turn would be there to hold their calls.",
    r"^(tool: )?(AskUserQuestion|(Enter|Exit)PlanMode)\b": "A terminal has them; --print does not.",
    r"^tool: Bash: .*run_in_background": "With --print, a background command gets less time.",
    r"cc_entrypoint=": "It is started through the SDK.",
    r"^You have a persistent file-based memory at": "Its folder's name must survive a move.",
}


async def bare(launch, prompt):
    """As a person's would be, who has asked for Grep and Glob."""
    argv = [launch.program, "--print", "--permission-mode=default", "--allowedTools=Glob,Grep,Bash"]
    env = {**launch.sandbox.env, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    await asyncio.to_thread(
        subprocess.run, argv, input=prompt.encode(), cwd=launch.cwd, env=env, check=True
    )


def lines(request):
    """All that the model reads, a line at a time, without what differs from run to run."""
    blocks = [*request["system"], *(part for each in request["messages"] for part in parts(each))]
    text = "\n".join(each.get("text") or json.dumps(each.get("content", "")) for each in blocks)
    found = set(text.replace("\\n", "\n").splitlines())
    for tool in request["tools"]:
        described = [json.dumps(tool["input_schema"]), *tool["description"].splitlines()]
        found |= {f"tool: {tool['name']}: {each}" for each in described}
    return found


def parts(message):
    content = message["content"]
    return [{"text": content}] if isinstance(content, str) else content


async def test_the_requests_differ_only_as_listed(new_launch, new_turn, work):
    steps = [{"tool": "Read", "input": {"file_path": str(work / "src/a.py")}}, {"shell": "ls"}]
    turn = new_turn([*steps, {"say": "done"}])
    async with serve_model() as model:
        launch = new_launch("claude", model.env)
        for name, text in FILES.items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).write_text(text)
        (skill := launch.home / ".claude/skills/heron/SKILL.md").parent.mkdir(parents=True)
        skill.write_text(OWN_SKILL)
        await bare(launch, turn.prompt.text)
        theirs = [*model.requests]
        model.requests.clear()
        async with claude.PROVIDER.start(launch) as agent:
            await agent.run(turn)
        ours = [*model.requests]

    assert len(ours) == len(theirs) == 3
    for mine, other in zip(ours, theirs, strict=True):
        assert {key for key in mine | other if mine.get(key) != other.get(key)} <= FIELDS
        differences = lines(mine) ^ lines(other)
        assert [each for each in differences if not re.search("|".join(DIFFERENCES), each)] == []
    for words in ("House rule 7", "Rule 9", "stripes", "yaks", "fish", "Welsh", "tool: Grep"):
        assert any(words in each for each in lines(ours[0])), words
    assert any("Rule 8" in each for each in lines(ours[1]))
