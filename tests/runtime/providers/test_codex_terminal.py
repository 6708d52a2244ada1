"""Compares what the model is sent through longhaul with what `codex exec` sends by itself."""

import asyncio
import json
import re
import shutil
from dataclasses import replace

import pytest

from longhaul.runtime.files import ARTIFACT_TOOL
from longhaul.runtime.providers.codex import PROVIDER
from tests.runtime.providers.test_codex import Product, watching_proxy

SUB_AGENTS = "A sub-agent's conversation would not survive a sleep, and it can outlast its turn."
# Each pattern names parts of a request that differ, and its value says why they may.
DIFFERENCES = {
    r"tool (create|get|update)_goal": "A goal starts turns that no prompt has asked for.",
    r"tool exec_command": "It has no `tty`: nobody is asked about what is typed into a terminal.",
    r"tool request_user_input": "A session has people to ask, and `codex exec` has none.",
    r"tool .*publish_artifact": "It is longhaul's own.",
    r"text <permissions instructions>": "Every call is asked about, so that it can be held.",
    r"text <filesystem>": "The pool's sandbox confines it, and not Codex's own.",
    r"field reasoning.summary": "Summaries of reasoning are logged.",
}
BY_MODEL = {
    None: {r"tool collaboration\..*": SUB_AGENTS, r"text <multi_agent_\w+>": SUB_AGENTS},
    "gpt-5.5": {
        r"tool (list|read)_mcp_resource.*": "They come with longhaul's MCP server, as with any.",
        r"tool tool_search|text <tools>": "The only tools to search for are those for sub-agents.",
        r"tool web_search": "The model's host runs it, so it cannot be held.",
    },
}
IDS = ("client_metadata", "prompt_cache_key")


def tools_of(offers, prefix=""):
    for offer in offers:
        name = prefix + offer.get("name", offer["type"])
        if "tools" in offer:
            yield from tools_of(offer["tools"], "" if name == "functions" else f"{name}.")
        elif name == "exec":
            # A script's tools are described within it, under the headings of their namespaces.
            text = re.sub(r"(?m)^## .*\n(?:(?!###).*\n)*", "", offer["description"])
            own, *nested = re.split(r"(?m)^### `([\w.-]+)`", text)
            yield name, own.strip()
            yield from zip(nested[::2], map(str.strip, nested[1::2]), strict=True)
        else:
            yield name, offer


def parts_of(request):
    """The request as named parts: each tool, each text and each other field."""
    items = request["input"]
    offers = [tool for each in (request, *items) for tool in each.get("tools", [])]
    parts = {f"tool {name}": tool for name, tool in tools_of(offers)}
    for text in (each["text"] for item in items for each in item.get("content", [])):
        for piece in re.split(r"(<filesystem>.*</filesystem>)", text):
            name = "text " + re.match(r"\s*(<.*?>|.{0,40})", piece)[1]
            parts[name] = parts.get(name, "") + piece
    for name, value in request.items():
        if isinstance(value, dict) and name not in IDS:
            parts |= {f"field {name}.{key}": each for key, each in value.items()}
        elif name not in ("input", "tools", *IDS):
            parts[f"field {name}"] = value
    return parts


async def run_bare(launch, url, proxy):
    """As a person has it who has trusted the folder. Nothing gets past the proxy."""
    (home := launch.home / ".codex").mkdir(exist_ok=True)
    (home / "config.toml").write_text(
        f'model_provider = "own"\nprojects."{launch.cwd.parent}".trust_level = "trusted"\n'
        f'[model_providers.own]\nname = "own"\nenv_key = "OPENAI_API_KEY"\nbase_url = "{url}"\n'
    )
    model = ["--model", launch.config.model] if launch.config.model else []
    process = await asyncio.create_subprocess_exec(
        *(launch.program, "exec", "--dangerously-bypass-approvals-and-sandbox", *model, "hello"),
        cwd=launch.cwd,
        env={**launch.sandbox.env, **proxy},
        stdin=asyncio.subprocess.DEVNULL,
    )
    assert await process.wait() == 0


@pytest.mark.parametrize("name", [None, pytest.param("gpt-5.5", marks=pytest.mark.slow)])
async def test_the_model_is_sent_what_codex_exec_sends_but_for_listed_differences(
    name, new_launch, new_turn, model, work
):
    launch = replace(new_launch("codex", model.env, model=name), product=Product(allow=["*"]))
    launch.product.tools = [ARTIFACT_TOOL]
    for folder in (work / ".git", work / ".codex", work / "app"):
        folder.mkdir()
    (work / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (work / "AGENTS.md").write_text("Mind the narwhal.")
    (work / "app" / "NOTES.md").write_text("Mind the walrus.")
    (work / ".codex" / "config.toml").write_text(
        'developer_instructions = "Mind the seal."\nmodel_reasoning_effort = "high"\n'
        'project_doc_fallback_filenames = ["NOTES.md"]\n'
    )
    skills = {"fish": work / ".agents", "dive": work / ".codex", "swim": launch.home / ".agents"}
    for skill, folder in skills.items():
        (path := folder / "skills" / skill).mkdir(parents=True)
        (path / "SKILL.md").write_text(f"---\nname: {skill}\ndescription: To {skill}.\n---\nDo.")
    launch = replace(launch, cwd=work / "app")

    async with PROVIDER.start(launch) as agent:
        await agent.run(new_turn("hello"))
    ours = parts_of(model.requests[-1])
    shutil.rmtree(launch.home / ".codex")
    async with watching_proxy() as (proxy, _):
        await run_bare(launch, model.env["OPENAI_BASE_URL"], proxy)
    bare = parts_of(model.requests[-1])

    differing = {each for each in {*ours, *bare} if ours.get(each) != bare.get(each)}
    listed = DIFFERENCES | BY_MODEL[name]
    assert {each for each in differing if not any(re.fullmatch(p, each) for p in listed)} == set()
    assert [p for p in listed if not any(re.fullmatch(p, each) for each in differing)] == []
    for shown in ("narwhal", "walrus", "Mind the seal", "To fish", "To dive", "To swim"):
        assert shown in json.dumps(ours)
