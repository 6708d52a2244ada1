"""The a2a-sdk's own client, against a gateway."""

import json

import pytest
from a2a import types
from a2a.client import ClientConfig, create_client
from a2a.helpers.proto_helpers import get_artifact_text, get_message_text, new_text_message
from a2a.utils import errors

from longhaul.client import tokens
from longhaul_contracts import events
from tests.gateway.conftest import bearing
from tests.runtime.sessions import logged

State = types.TaskState


async def connected(gateway, streaming):
    config = ClientConfig(httpx_client=gateway.http, streaming=streaming)
    return await create_client(f"{gateway.url}/a2a/scripted", config)


async def send(client, text, task=None, at_once=False, **ids):
    """The task as it stands when the answer ends, and the kinds of what came."""
    ids |= {"task_id": task.id, "context_id": task.context_id} if task else {}
    request = types.SendMessageRequest(
        message=new_text_message(text, role=types.Role.ROLE_USER, **ids),
        configuration=types.SendMessageConfiguration(return_immediately=at_once),
    )
    answers = [each async for each in client.send_message(request)]
    task = await client.get_task(types.GetTaskRequest(id=answers[0].task.id))
    return task, [each.WhichOneof("payload") for each in answers]


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_with_an_approval_in_it_completes(gateway, streaming):
    client = await connected(gateway, streaming)
    task, _ = await send(client, json.dumps([{"shell": "echo ran"}, {"say": "done"}]))
    assert task.status.state == State.TASK_STATE_INPUT_REQUIRED
    assert "echo ran" in get_message_text(task.status.message)
    with pytest.raises(errors.InvalidParamsError, match="allow-always or deny"):
        await send(client, "perhaps", task)
    done, kinds = await send(client, "Allow\nBe quick.", task)
    assert (done.id, done.status.state) == (task.id, State.TASK_STATE_COMPLETED)
    assert get_artifact_text(done.artifacts[0]) == "done"
    assert kinds[-2:] == (["artifact_update", "status_update"] if streaming else ["task"])
    [call] = await logged(await gateway.client.attach(task.context_id), events.ToolCompleted)
    assert call.output == "ran\n"
    later, _ = await send(client, "and more", context_id=task.context_id)
    assert (later.context_id, get_artifact_text(later.artifacts[0])) == (
        task.context_id,
        "and more",
    )


async def test_tasks_can_be_cancelled_and_need_their_scopes(gateway):
    client = await connected(gateway, False)
    waiting, _ = await send(client, '[{"shell": "true"}]')
    queued, _ = await send(client, "next", at_once=True, context_id=waiting.context_id)
    assert queued.status.state == State.TASK_STATE_SUBMITTED
    gateway.http.headers.update(
        bearing(await tokens.create(gateway.client, "w", ["read", "write"]))
    )
    with pytest.raises(errors.InvalidParamsError, match="lacks the scope approve"):
        await send(client, "allow", waiting)
    for task in (queued, waiting):
        cancelled = await client.cancel_task(types.CancelTaskRequest(id=task.id))
        assert cancelled.status.state == State.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=waiting.id))
    for unknown in ("x", "nobody.x", f"{waiting.context_id}.x"):
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(types.GetTaskRequest(id=unknown))
    card = await gateway.http.get("/.well-known/agent-card.json", headers={"authorization": ""})
    assert card.json()["supportedInterfaces"][0]["url"] == f"{gateway.url}/a2a/claude"
