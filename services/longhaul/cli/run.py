"""`longhaul run`: one turn in the current folder, streamed."""

import asyncio
import contextlib
import shlex
import sys
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from longhaul import telemetry
from longhaul.cli import connecting, exits, run_flags
from longhaul.cli.answering import Answerer
from longhaul.cli.terminal import print_json
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, Event, Refusal, Session, Turn
from longhaul.client.files import File
from longhaul.journal import rules as operators_rules
from longhaul.settings import Settings
from longhaul_contracts import events, limits
from longhaul_contracts.errors import Code

_STATUS = {"completed": 0, "interrupted": exits.INTERRUPTED}
_OWN_SCOPES = ("session", "group")
_HAS_A_MODEL = (
    "A running stack has its own model. Leave out --scripted-model here, and give it to "
    "`longhaul up` if you have not."
)
_OTHER_RULES = (
    "The running stack does not have the {} that is set here, so it would not hold. Start the "
    "stack again with these settings, or give the rules to this session, in flags or agent.yaml."
)


async def main(
    settings: Settings,
    prompt: str,
    agent: str | None,
    session_id: str | None,
    model: str | None,
    attach: list[Path],
    rules: dict[str, list[str]],
    unattended: bool,
    budget: list[str],
    scripted: bool,
    as_json: bool,
) -> int:
    prompt = _read(prompt, may_be_empty=bool(attach))
    _check(attach)
    arguments = run_flags.open_arguments(agent, model, rules, unattended, budget)
    # With --json, standard output holds frames alone.
    transcript = Transcript(Console(stderr=as_json, highlight=False))
    insist = any((agent, model, *rules.values(), unattended, budget))
    async with opened(settings, session_id, arguments, insist, scripted, transcript) as (
        _,
        session,
    ):
        if not (turn := await submit(session, prompt, attach, live=not as_json)):
            await _tell_of_block(session)
            return exits.FAILED
        try:
            return await _see_through(turn, transcript, as_json)
        except* BrokenPipeError:  # As under `| head`. The turn's end is unknown, so this exits 1.
            transcript.console.on_broken_pipe()
    return exits.FAILED


@contextlib.asynccontextmanager
async def opened(
    settings: Settings,
    session_id: str | None,
    arguments: dict[str, Any],
    insist: bool,
    scripted: bool,
    transcript: Transcript,
) -> AsyncIterator[tuple[Client, Session]]:
    """Starts or continues a session, and says which. With `insist`, it must have the arguments."""
    data, remote = connecting.data_dir(settings), connecting.is_remote(settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(telemetry.tracing("longhaul-cli"))
        client = await stack.enter_async_context(with_workers(settings, scripted))
        session = await _session(client, session_id, arguments, insist)
        transcript.folder = await _folder(session)
        if not remote and transcript.folder == Path.cwd():
            connecting.allow_folder(data, Path.cwd())
        _introduce(session, transcript.folder)
        if not await client.workers():
            transcript.note("No worker is running; the prompt will wait for one.", "yellow")
        yield client, session


async def submit(session: Session, prompt: str, attach: list[Path], *, live: bool) -> Turn | None:
    """None if a guard blocks the session."""
    try:
        return await session.prompt(prompt, attachments=attach, live=live)
    except Refusal as refusal:
        if refusal.code == Code.SESSION_BLOCKED and (await session.summary()).blocked:
            return None
        raise


def _read(prompt: str, may_be_empty: bool) -> str:
    most = limits.ATTACHMENT_BYTES
    try:
        data = sys.stdin.buffer.read(most + 1) if prompt == "-" else prompt.encode()
        if len(data) > most:
            raise exits.Failure(f"The prompt is over {most // limits.MIB} MiB.", exits.USAGE)
        prompt = data.decode("utf-8-sig")
    except UnicodeError:
        raise exits.Failure("The prompt is not UTF-8 text.", exits.USAGE) from None
    if not (prompt.strip() or may_be_empty):
        raise exits.Failure("The prompt is empty.", exits.USAGE)
    return prompt


def _check(attach: list[Path]) -> None:
    # One place is kept for a prompt that turns out too long for a frame.
    if len(attach) >= limits.FILES_PER_PROMPT:
        why = f"--attach takes fewer than {limits.FILES_PER_PROMPT} files. Attach an archive."
        raise exits.Failure(why, exits.USAGE)
    try:
        for path in attach:
            File.of(path).check()
    except Refusal as refusal:
        raise exits.Failure(str(refusal), exits.USAGE) from None


@contextlib.asynccontextmanager
async def with_workers(settings: Settings, scripted: bool) -> AsyncIterator[Client]:
    """Connects to the running stack, or to one with a worker that lasts for the block."""
    async with contextlib.AsyncExitStack() as stack:
        env = {}
        if scripted:
            if connecting.is_running(settings):
                raise exits.Failure(_HAS_A_MODEL, exits.USAGE)
            from longhaul.scripted.model import serve_model

            env = (await stack.enter_async_context(serve_model())).env
        client = await stack.enter_async_context(connecting.connect(settings, workers=1, env=env))
        if ours := {
            name: each for name, each in operators_rules.of(settings, settings.tenant) if each
        }:
            theirs = dict(await client.rules())
            if name := next((name for name in ours if ours[name] != theirs[name]), None):
                raise exits.Failure(_OTHER_RULES.format(name), exits.BAD_CONFIGURATION)
        yield client


async def _session(
    client: Client, session_id: str | None, arguments: dict[str, Any], insist: bool
) -> Session:
    try:
        return await client.open(session_id, **arguments)
    except Refusal as refusal:
        taken = refusal.code in (Code.CONFIGURATION_CONFLICT, Code.STALE_GENERATION)
        if not (session_id and taken):
            raise
    if insist:
        raise exits.Failure(
            f"Session {session_id!r} was started with other flags or files, or in another folder, "
            "and keeps those. Leave out --agent, --model and the flags of policy and budget to "
            "continue it."
        )
    return await client.attach(session_id)


async def _folder(session: Session) -> Path | None:
    """Where the session was bound to work, which for a continued one may not be here."""
    async with contextlib.aclosing(session.history()) as log:
        bound = (await anext(log)).payload
    assert isinstance(bound, events.SessionBound)
    cwd = Path(bound.body.agent.cwd or "")
    return cwd if cwd.is_absolute() else None


def _introduce(session: Session, folder: Path | None) -> None:
    where = "" if folder == Path.cwd() else f", which works in {folder or 'its own workspace'}"
    Transcript(Console(stderr=True)).note(f"Session {shlex.quote(session.id)}{where}", "dim")


async def _see_through(turn: Turn, transcript: Transcript, as_json: bool) -> int:
    """The first Ctrl-C ends the turn properly; a second one only leaves."""
    answerer = Answerer(turn.session, transcript)
    async with asyncio.TaskGroup() as tasks:
        with exits.on_stop_signal(lambda: tasks.create_task(call_off(turn))):
            status, _ = await watch(turn.session, turn, transcript, answerer, as_json=as_json)
    if status == exits.FAILED:
        await _tell_of_block(turn.session, is_known=not as_json)
    return status


async def watch(
    session: Session,
    turn: AsyncIterable[Event[events.Payload]],
    transcript: Transcript,
    answerer: Answerer,
    waiting: Sequence[events.InputRequested] = (),
    *,
    as_json: bool = False,
) -> tuple[int, int]:
    """Shows a turn and asks what it asks, `waiting` first. Gives its exit status and last seq."""
    one_at_a_time = asyncio.Lock()
    status, seq = exits.INTERRUPTED, 0

    async def ask(request: events.InputRequested) -> None:
        async with one_at_a_time:
            await answerer.answer(request)

    async with asyncio.TaskGroup() as tasks:
        asking = {each.request_id: tasks.create_task(ask(each)) for each in waiting}
        async for event in turn:
            seq = max(seq, event.seq)
            cut_output = isinstance(event.payload, events.ToolCompleted)
            payload = event.payload if cut_output else await session.whole(event)
            print_json(event.frame) if as_json else transcript.show(payload)
            match payload:
                case events.InputRequested():
                    asking[payload.request_id] = tasks.create_task(ask(payload))
                case events.InputResolved() if payload.request_id in asking:
                    asking.pop(payload.request_id).cancel()
                case events.TurnCompleted():
                    status = _STATUS.get(payload.status, exits.FAILED)
    return status, seq


async def _tell_of_block(session: Session, *, is_known: bool = False) -> None:
    if block := (await session.summary()).blocked:
        more = f" --budget {limit}=N" if (limit := own_limit(block)) else ""
        command = f"longhaul reset-guards {shlex.quote(session.id)}{more}"
        Transcript(Console(stderr=True)).note(block_advice(block, command, is_known))


def own_limit(block: events.GuardBlocked) -> str | None:
    """The limit that must be raised for the session to go on, if its user can."""
    return f"{block.scope}.{block.measure}" if block.scope in _OWN_SCOPES else None


def block_advice(block: events.GuardBlocked, command: str, is_known: bool) -> str:
    why = "." if is_known else f": {block.detail}"
    lift = f"To lift it: {command}"
    if block.until:
        lift = f"It lifts at {block.until}, or when the operator raises the budget."
    return f"The session is blocked{why}\n{lift}"


async def call_off(turn: Turn) -> None:
    try:
        await turn.cancel()
    except Refusal as refusal:
        if refusal.code != Code.UNKNOWN_REQUEST:
            raise
        await turn.session.interrupt()
