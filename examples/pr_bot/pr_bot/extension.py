"""What the bot changes inside longhaul."""

import json
import os

from longhaul.extensions import Extension, Profile, Tool
from longhaul_contracts import bootstrap, events
from pr_bot import store, tidy

ISSUE_FILE = "ISSUE.json"
PROGRESS = bootstrap.Tool(
    name="report_progress",
    description="Tell the issue's author, in one sentence, how the work is going.",
    input_schema={"type": "object", "properties": {"note": {"type": "string"}}},
)


class PullRequestBot(Extension):
    profile = Profile("pr-bot", 1, ["git.issue-token", "git.generate-commit-message"])

    async def admit(self, admission):
        pushes = [each.push for each in admission.body.repositories or () if each.push]
        if not all(each.branch.startswith("bot/") for each in pushes):
            return "The bot pushes only to branches under bot/."
        return None

    def payload_store(self, location):
        scheme, _, folder = location.partition(":")
        return store.Compressed(folder) if scheme == "gzip" else None

    def provider(self, name):
        return tidy.PROVIDER if name == "tidy" else None

    async def instructions(self, context, instructions):
        team = json.dumps(context.body.profile.data.get("team"))
        return f"{instructions}\nYou work for the team {team}. The issue is in {ISSUE_FILE}."

    async def credential(self, context, name):
        # From the worker's own environment, which agents do not inherit.
        return os.environ.get("PR_BOT_REGISTRY_TOKEN", "") if name == "registry" else None

    async def tools(self, context):
        async def report(given):
            await context.emit("product.pr-bot.progress", {"note": given.get("note")})
            return "Noted."

        return [Tool(PROGRESS, report)]

    async def prepare_workspace(self, context, prompt):
        issue = (prompt.extensions or {}).get("issue")
        (context.cwd / ISSUE_FILE).unlink(missing_ok=True)  # It could be a link by now.
        (context.cwd / ISSUE_FILE).write_text(json.dumps(issue))

    async def before_turn(self, context, prompt):
        await context.emit("product.pr-bot.started", {"turnId": context.turn_id})

    async def sync_workspace(self, context, end):
        (context.cwd / ISSUE_FILE).unlink(missing_ok=True)

    async def after_turn(self, context, end):
        for push in end.pushes:
            if isinstance(push, events.RepositoryPushed) and end.status == "completed":
                request = {"branch": push.branch, "sha": push.sha, "body": end.text}
                opened = await context.call("x-pr-bot.open-pull-request", request)
                await context.emit("product.pr-bot.opened", opened)
