"""Short ways to open a session on repositories and to see what its turns did to them."""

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
