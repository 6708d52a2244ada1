"""How each event changes a session's state. Events are facts, so nothing here can refuse one."""

from typing import TypeVar

from longhaul.core.fast_replace import replace
from longhaul.core.guards import loops, repeats, transitions
from longhaul.core.session.state import (
    Binding,
    Memory,
    Prompt,
    Request,
    Rpc,
    RunningCall,
    State,
    Turn,
)
from longhaul.core.session.tally import NOTHING, Tally
from longhaul_contracts import commands, events, limits
from longhaul_contracts.bootstrap import DEFAULT_POOL, Policy
from longhaul_contracts.model import epoch_ms

T = TypeVar("T")

_STEP = Tally(steps=1)


def evolve(state: State, event: events.Payload, at_ms: int) -> State:
    state = replace(state, head=state.head + 1, updated_ms=at_ms)
    match event:  # The commonest come first, since each case that fails has its cost.
        case events.MessageCompleted():
            return state
        case events.ToolStarted() if state.turn:
            return _clocked(_call_started(state, state.turn, event), _STEP)
        case events.ToolCompleted() if state.turn:
            return _call_ended(state, state.turn, event)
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
            if state.turn and state.turn.setting_up:  # A lost worker reports no end of it.
                state = _setting_up(state, False)
            turn = state.turn and _left(state.turn, event)
            return replace(state, turn=turn, worker=None, host=None, releasing=False)
        case events.CheckpointSaved():
            # Only now is it certain that this host has the user's folder.
            tied_to = state.host if state.binding and state.binding.in_place else None
            return replace(state, checkpoint_seq=state.head, tied_to=tied_to)
        case events.CheckpointSkipped() if event.seq:
            return replace(state, checkpoint_seq=event.previous)
        case events.SetupStarted() | events.SetupCompleted() if state.turn:
            return _setting_up(state, isinstance(event, events.SetupStarted))
        case events.StateChanged():
            return replace(_clocked(state, NOTHING), announced=event.state)
        case events.TurnStarted():
            prompt = state.queue[0] if event.command_id else None
            turn = Turn(event.turn_id, prompt, state.head, state.generation)
            return replace(
                state,
                turn=turn,
                queue=state.queue[bool(prompt) :],
                turns=state.turns + 1,
                memory=Memory() if prompt else state.memory,
                clocked_ms=at_ms,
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
            turn = _requested(state.turn, event, state.head)
            return replace(state, requests=state.requests + 1, turn=turn)
        case events.UsageReported():
            return replace(_clocked(state, Tally.of(event)), spending_model=event.model)
        case events.GuardsConfigured():
            return replace(state, rules=event, rules_seq=state.head)
        case events.GuardWarned() if state.turn:
            return transitions.warned(state, state.turn, event)
        case events.GuardBlocked() if state.turn:
            return transitions.blocked(state, state.turn, event)
        case events.TurnSteered() if state.turn:
            return replace(state, turn=_steered(state.turn, event), memory=Memory())
        case events.InputResolved() if state.turn:
            return replace(state, turn=_resolved(state.turn, event))
    return state


def _clocked(state: State, more: Tally) -> State:
    """Adds to the turn's spending, and brings its time up to date."""
    now_ms = state.updated_ms
    turn = state.turn and replace(state.turn, spent=state.turn_spent(now_ms) + more)
    return replace(state, turn=turn, clocked_ms=now_ms)


def _setting_up(state: State, is_so: bool) -> State:
    state = _clocked(state, NOTHING)
    return replace(state, turn=state.turn and replace(state.turn, setting_up=is_so))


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
        guards=body.guards,
        in_place=any(each.startswith("/") for each in folders),
        at_ms=state.updated_ms,
    )
    return replace(
        state,
        binding=binding,
        model=body.agent.model,
        reasoning_effort=body.agent.reasoning_effort,
        limits=body.agent.limits,
        budget=body.budget,
        adopted_until=event.adopted_until or 0,
    )


def _numbered(state: State, command_seq: int | None) -> State:
    return replace(state, last_command_seq=max(state.last_command_seq, command_seq or 0))


def _received(state: State, event: events.CommandReceived) -> State:
    turn = state.turn
    match body := event.body:
        case commands.SendPrompt():
            if state.block:  # It has lapsed, or the prompt would have been rejected.
                state = replace(state, block=None)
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
        case commands.ResetGuards():
            return transitions.reset(state, body)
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
    return not (turn.interrupting or turn.blocked) and len(turn.steers) < limits.STEERS_PER_TURN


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
    spent = turn.spent + Tally.of(event.spent) if event.spent else turn.spent
    return replace(turn, workers_lost=lost, spent=spent)


def _completed(state: State, turn: Turn, event: events.TurnCompleted) -> State:
    unserved = [each for each in turn.steers if not each.served]
    queue = sorted((*unserved, *state.queue), key=lambda prompt: not prompt.urgent)
    adopted = state.head <= state.adopted_until
    failed = event.status == "failed" and not adopted
    spent = turn.spent.completed_by(event.usage)
    return replace(
        state,
        turn=None,
        queue=tuple(queue),
        at_rest="stopped" if state.at_rest == "stopped" else "error" if failed else "idle",
        spent=state.spent if adopted else state.spent + spent,
        adopted_spent=state.adopted_spent + spent if adopted else state.adopted_spent,
        budget_warnings=tuple(
            each for each in state.budget_warnings if not each.startswith("turn")
        ),
    )


def _requested(turn: Turn, event: events.InputRequested, seq: int) -> Turn:
    questions = {question.id: question.multi_select for question in event.questions}
    request = Request(
        id=event.request_id,
        kind=event.kind,
        call_id=event.tool_call_id or "",
        tool_hash=event.tool_hash,
        questions=questions,
        seq=seq,
        rule=event.rule,
        expires_ms=epoch_ms(event.expires_at) if event.expires_at else None,
    )
    forgotten = [each for each in turn.requests if each.outcome][: -limits.OPEN_CALLS]
    kept = (each for each in turn.requests if each not in forgotten)
    return replace(turn, requests=(*kept, request))


def _call_started(state: State, turn: Turn, call: events.ToolStarted) -> State:
    running = RunningCall(call.approach, state.updated_ms, loops.asks_to_wait(call))
    turn = replace(
        transitions.after_refusal(turn) if turn.blocked else turn,
        running_calls={**turn.running_calls, call.tool_call_id: running},
        requests=_after_use(turn.requests, call),
    )
    if not call.approach or call.decided_by == "guard":
        return replace(state, turn=turn)
    memory = repeats.after_attempt(state, call.approach, state.updated_ms)
    return replace(state, turn=turn, memory=memory)


def _call_ended(state: State, turn: Turn, end: events.ToolCompleted) -> State:
    running, denied, memory = dict(turn.running_calls), turn.denied_calls, state.memory
    if (call := running.pop(end.tool_call_id, None)) and not turn.blocked:
        memory = loops.after_step(memory, call, end, state.updated_ms)
    if end.status == "denied":
        reason = end.output[: limits.DETAIL_CHARS]
        denied = (*denied, (end.tool_call_id, reason))[-limits.OPEN_CALLS :]
    turn = replace(turn, running_calls=running, denied_calls=denied)
    return replace(state, turn=turn, memory=memory)


def _steered(turn: Turn, event: events.TurnSteered) -> Turn:
    steers = (
        replace(each, served=True) if each.command_id == event.command_id else each
        for each in turn.steers
    )
    return replace(turn, steers=tuple(steers))


def _resolved(turn: Turn, event: events.InputResolved) -> Turn:
    requests = (
        replace(each, outcome=event.outcome) if each.id == event.request_id else each
        for each in turn.requests
    )
    return replace(turn, requests=tuple(requests))


def _after_use(requests: tuple[Request, ...], call: events.ToolStarted) -> tuple[Request, ...]:
    return tuple(
        replace(each, lent=True) if each.id == call.request_id else each
        for each in requests
        if each.id != call.request_id
        or (each.outcome != "allowed" and each.call_id != call.tool_call_id)
    )


def _without(items: tuple[T, ...], item: T) -> tuple[T, ...]:
    return tuple(each for each in items if each != item)
