"""Short ways to open a session on repositories and to see what its turns did to them."""

import os
import subprocess

from longhaul_contracts import events
from tests.runtime.sessions import ALLOW, logged, play

WORK = {"branch": "work"}


async def working(client, *repositories, agent="scripted", **options):
    return await client.open(agent=agent, policy=ALLOW, repositories=repositories, **options)


async def outcomes(session, command, **options):
    """Runs a command as a turn that must complete, and gives the turn's repository events."""
    turn = await play(session, {"shell": command}, **options)
    result = await turn.result()
    assert result.status == "completed", result.error
    call = (await logged(session, events.ToolCompleted))[-1]
    assert call.status == "ok", call.output
    kinds = (events.RepositoryPushed, events.RepositoryFailed)
    return [each for each in await logged(session, kinds) if each.turn_id == result.turn_id]


async def refusal(session):
    error = (await (await session.prompt("hello")).result()).error
    assert error.code == "longhaul.clone-failed"
    return error


async def pushed(session, command):
    """Gives the commit that the turn pushed."""
    [event] = await outcomes(session, command)
    assert isinstance(event, events.RepositoryPushed), event.error.message
    return event.sha


async def refused(session, command):
    """Gives why the turn pushed nothing."""
    [event] = await outcomes(session, command)
    assert isinstance(event, events.RepositoryFailed)
    return event.error.message


def by_user(folder, command):
    """Runs a shell command as a person at a terminal would, and gives its output."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for role in "AUTHOR", "COMMITTER":
        env |= {f"GIT_{role}_NAME": "User", f"GIT_{role}_EMAIL": "user@example.com"}
    done = subprocess.run(
        ["sh", "-ec", command], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip()
