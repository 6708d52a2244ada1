"""How each event changes a session's state. Events are facts, so nothing here can refuse one."""

from dataclasses import replace
from typing import TypeVar

from longhaul.core.state import Binding, Prompt, Request, Rpc, State, Turn
from longhaul_contracts import commands, events, limits
from longhaul_contracts.bootstrap import DEFAULT_POOL, Policy

T = TypeVar("T")


def evolve(state: State, event: events.Payload, at_ms: int) -> State:
    state = replace(state, head=state.head + 1, updated_ms=at_ms)
    match event:
        case events.MessageCompleted():
            return state
        case events.SessionBound():
            return _bound(state, event)
        case events.CommandReceived():
            return _received(_numbered(state, event.command_seq), event)
        case events.CommandRejected():
            return _numbered(state, event.command_seq)
        case events.PromptDropped():
            return _dropped(state, event.command_id)
        case events.RuntimeAttached():
            return replace(state, worker=event.worker, host=event.host, generation=event.generation)
        case events.RuntimeDetached():
            turn = state.turn and _left(state.turn, event)
            return replace(state, turn=turn, worker=None, host=None, releasing=False)
        case events.CheckpointSaved():
            # Only now is it certain that this host has the user's folder.
            tied_to = state.host if state.binding and state.binding.in_place else None
            return replace(state, checkpoint_seq=state.head, tied_to=tied_to)
        case events.CheckpointSkipped() if event.seq:
            return replace(state, checkpoint_seq=event.previous)
        case events.StateChanged():
            turn = state.turn and replace(state.turn, running_ms=state.running_ms(at_ms))
            return replace(state, turn=turn, announced=event.state, announced_ms=at_ms)
        case events.TurnStarted():
            prompt = state.queue[0] if event.command_id else None
            turn = Turn(event.turn_id, prompt, state.head, state.generation)
            return replace(
                state,
                turn=turn,
                queue=state.queue[bool(prompt) :],
                turns=state.turns + 1,
                announced_ms=at_ms,
            )
        case events.TurnCompleted() if state.turn:
            return _completed(state, state.turn, event)
        case events.RpcRequested():
            opened = Rpc(event.request_id, event.method, event.turn_id)
            return replace(state, rpcs=(*state.rpcs, opened))
        case events.RpcCompleted():
            rpcs = tuple(each for each in state.rpcs if each.id != event.request_id)
            return replace(state, rpcs=rpcs)
        case events.TaskStarted():
            return replace(state, tasks={**state.tasks, event.task_id: state.head})
        case events.TaskEnded():
            return replace(
                state,
                tasks={key: seq for key, seq in state.tasks.items() if key != event.task_id},
                tasks_to_stop=_without(state.tasks_to_stop, event.task_id),
            )
        case events.InputRequested() if state.turn:
            return replace(state, requests=state.requests + 1, turn=_requested(state.turn, event))
        case _ if state.turn:
            return replace(state, turn=_in_turn(state.turn, event))
    return state


def _bound(state: State, event: events.SessionBound) -> State:
    body = event.body
    folders = [body.agent.cwd or "", *(each.root for each in body.repositories or ())]
    binding = Binding(
        session_id=body.session_id,
        body_hash=event.body_hash,
        provider=body.agent.provider,
        pool=body.pool or DEFAULT_POOL,
        labels=body.labels or {},
        policy=body.policy or Policy(),
        in_place=any(each.startswith("/") for each in folders),
        at_ms=state.updated_ms,
    )
    return replace(
        state,
        binding=binding,
        model=body.agent.model,
        reasoning_effort=body.agent.reasoning_effort,
        limits=body.agent.limits,
        adopted_until=event.adopted_until or 0,
    )


def _numbered(state: State, command_seq: int | None) -> State:
    return replace(state, last_command_seq=max(state.last_command_seq, command_seq or 0))


def _received(state: State, event: events.CommandReceived) -> State:
    turn = state.turn
    match body := event.body:
        case commands.SendPrompt():
            prompt = Prompt(event.command_id, state.head, urgent=body.mode == "interrupt")
            if prompt.urgent:
                turn = turn and replace(turn, interrupting=True)
                return replace(state, turn=turn, queue=(prompt, *state.queue), at_rest="idle")
            if body.mode == "steer" and turn and _takes_steers(turn):
                return replace(state, turn=replace(turn, steers=(*turn.steers, prompt)))
            return replace(state, queue=(*state.queue, prompt), at_rest="idle")
        case commands.Interrupt() if turn:
            return replace(state, turn=replace(turn, interrupting=True))
        case commands.Stop():
            turn = turn and replace(turn, interrupting=True, stopped=True)
            return replace(state, turn=turn, at_rest="stopped", releasing=state.worker is not None)
        case commands.RespondUserInput() if turn:
            return _answered(state, turn, body)
        case commands.Configure():
            return _configured(state, body)
        case commands.StopTask() if body.task_id not in state.tasks_to_stop:
            return replace(state, tasks_to_stop=(*state.tasks_to_stop, body.task_id))
    return state


def _configured(state: State, body: commands.Configure) -> State:
    """What the command leaves out stays as it was."""
    old, new = state.limits, body.limits
    if old and new:
        new = old.model_copy(update={name: value for name, value in new if value})
    return replace(
        state,
        model=body.model or state.model,
        reasoning_effort=body.reasoning_effort or state.reasoning_effort,
        limits=new or old,
    )


def _takes_steers(turn: Turn) -> bool:
    return not turn.interrupting and len(turn.steers) < limits.STEERS_PER_TURN


def _answered(state: State, turn: Turn, answer: commands.RespondUserInput) -> State:
    request = next(each for each in turn.requests if each.id == answer.request_id)
    standing = state.standing_approvals
    if request.tool_hash and answer.answers["decision"] == ["allow-always"]:
        standing = (*standing, request.tool_hash)[-limits.STANDING_APPROVALS :]
    answered = replace(request, answer_seq=state.head)
    requests = tuple(answered if each is request else each for each in turn.requests)
    return replace(state, turn=replace(turn, requests=requests), standing_approvals=standing)


def _dropped(state: State, command_id: str) -> State:
    def kept(prompts: tuple[Prompt, ...]) -> tuple[Prompt, ...]:
        return tuple(each for each in prompts if each.command_id != command_id)

    turn = state.turn and replace(state.turn, steers=kept(state.turn.steers))
    return replace(state, queue=kept(state.queue), turn=turn)


def _left(turn: Turn, event: events.RuntimeDetached) -> Turn:
    lost = turn.workers_lost + (not event.excused) if event.reason == "lost" else 0
    spent = turn.spent.plus(event.spent) if event.spent else turn.spent
    return replace(turn, workers_lost=lost, spent=spent)


def _completed(state: State, turn: Turn, event: events.TurnCompleted) -> State:
    unserved = [each for each in turn.steers if not each.served]
    queue = sorted((*unserved, *state.queue), key=lambda prompt: not prompt.urgent)
    failed = event.status == "failed" and state.head > state.adopted_until
    return replace(
        state,
        turn=None,
        queue=tuple(queue),
        at_rest="stopped" if state.at_rest == "stopped" else "error" if failed else "idle",
        spent=state.spent.plus(event.usage),
        steps=state.steps + event.usage.steps,
        seconds=round(state.seconds + event.usage.seconds, 3),
    )


def _requested(turn: Turn, event: events.InputRequested) -> Turn:
    questions = {question.id: question.multi_select for question in event.questions}
    request = Request(
        event.request_id, event.kind, event.tool_call_id or "", event.tool_hash, questions
    )
    forgotten = [each for each in turn.requests if each.outcome][: -limits.OPEN_CALLS]
    kept = (each for each in turn.requests if each not in forgotten)
    return replace(turn, requests=(*kept, request))


def _in_turn(turn: Turn, event: events.Payload) -> Turn:
    match event:
        case events.ToolStarted():
            return replace(
                turn,
                running_calls=(*turn.running_calls, event.tool_call_id),
                requests=_after_use(turn.requests, event),
                steps=turn.steps + 1,
            )
        case events.ToolCompleted():
            denied = turn.denied_calls
            if event.status == "denied":
                reason = event.output[: limits.DETAIL_CHARS]
                denied = (*denied, (event.tool_call_id, reason))[-limits.OPEN_CALLS :]
            running = _without(turn.running_calls, event.tool_call_id)
            return replace(turn, running_calls=running, denied_calls=denied)
        case events.TurnSteered():
            steers = (
                replace(each, served=True) if each.command_id == event.command_id else each
                for each in turn.steers
            )
            return replace(turn, steers=tuple(steers))
        case events.InputResolved():
            requests = (
                replace(each, outcome=event.outcome) if each.id == event.request_id else each
                for each in turn.requests
            )
            return replace(turn, requests=tuple(requests))
    return turn


def _after_use(requests: tuple[Request, ...], call: events.ToolStarted) -> tuple[Request, ...]:
    return tuple(
        replace(each, lent=True) if each.id == call.request_id else each
        for each in requests
        if each.id != call.request_id
        or (each.outcome != "allowed" and each.call_id != call.tool_call_id)
    )


def _without(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    return tuple(each for each in items if each != item)
