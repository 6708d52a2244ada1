"""The product: gives an issue to an agent, and answers its reverse calls."""

import argparse
import asyncio
import os

from pydantic import BaseModel

from longhaul import Client, Refusal
from longhaul_contracts import rpc
from longhaul_contracts.commands import User


class PullRequest(BaseModel):
    branch: str
    sha: str
    body: str


async def main(url: str, number: int, text: str, agent: str) -> bool:
    client = Client()

    @client.serves("git.issue-token")
    async def issue_token(request: rpc.TokenRequest) -> rpc.IssuedToken:
        if request.url != url:  # A submodule, or the agent's git, can ask about any URL.
            raise Refusal("pr-bot.unknown-repository", "That repository is not ours.")
        # A real bot would mint a token here, for this one repository and a few minutes.
        return rpc.IssuedToken(token=os.environ["GIT_TOKEN"])

    @client.serves("git.generate-commit-message")
    async def commit_message(request: rpc.CommitMessageRequest) -> rpc.CommitMessage:
        return rpc.CommitMessage(message=f"Resolve issue {number}\n\n{request.summary}")

    @client.serves("x-pr-bot.open-pull-request")
    async def open_pull_request(request: PullRequest) -> dict:
        print(f"Pull request from {request.branch} at {request.sha[:7]}: {request.body!r}")
        return {"number": number + 1}

    async with client:
        session = await client.open(
            agent={"provider": agent, "env": {"REGISTRY_TOKEN": "${registry}"}},
            profile={"name": "pr-bot", "version": 1, "data": {"team": "payments"}},
            repositories=[{"root": "app", "url": url, "push": {"branch": f"bot/issue-{number}"}}],
            policy={"allow": ["*"], "unattended": True},
        )
        turn = await session.prompt(
            text,
            user=User(id="1", name="Issue author", email="author@example.com"),
            extensions={"issue": {"number": number, "text": text}},
        )
        async for event in turn:
            if event.type.startswith("product."):
                print(event.type, event.payload.value)
        result = await turn.result()
        print(result.error.message if result.error else result.status)
        return result.status == "completed"


parser = argparse.ArgumentParser(prog="pr_bot")
parser.add_argument("url")
parser.add_argument("number", type=int)
parser.add_argument("text")
parser.add_argument("--agent", default="claude", help="claude, scripted or tidy")
try:
    raise SystemExit(not asyncio.run(main(**vars(parser.parse_args()))))
except Refusal as refusal:
    raise SystemExit(refusal) from None
