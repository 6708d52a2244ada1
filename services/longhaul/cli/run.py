"""`longhaul run`: one turn in the current folder, streamed."""

import asyncio
import contextlib
import shlex
import sys
from pathlib import Path

from rich.console import Console

from longhaul import tracing
from longhaul.cli import connecting, exits
from longhaul.cli.answering import Answerer
from longhaul.cli.terminal import print_json
from longhaul.cli.transcript import Transcript
from longhaul.client import Client, Refusal, Session, Turn
from longhaul.client.files import File
from longhaul.settings import Settings
from longhaul.stack.address import running_stack
from longhaul_contracts import events, limits
from longhaul_contracts.bootstrap import ARTIFACT_TOOL, Agent, Policy
from longhaul_contracts.errors import Code

_STATUS = {"completed": 0, "interrupted": exits.INTERRUPTED}


async def main(
    settings: Settings,
    prompt: str,
    agent: str | None,
    session_id: str | None,
    model: str | None,
    attach: list[Path],
    allow: list[str],
    deny: list[str],
    scripted: bool,
    as_json: bool,
) -> int:
    prompt = _read(prompt, may_be_empty=bool(attach))
    _check(attach)
    config = Agent(provider=agent or "claude", cwd=str(Path.cwd()), model=model)
    policy = Policy(allow=["read", "search", *allow, ARTIFACT_TOOL], deny=deny or None)
    # With --json, standard output holds frames alone.
    transcript = Transcript(Console(stderr=as_json, highlight=False))
    data, remote = connecting.data_dir(settings), connecting.is_remote(settings)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(tracing.exporting("longhaul-cli"))
        env = await _scripted_env(stack, remote or bool(running_stack(data))) if scripted else {}
        client = await stack.enter_async_context(connecting.connect(settings, workers=1, env=env))
        insist = bool(agent or model or allow or deny)
        session = await _session(client, session_id, config, policy, insist)
        transcript.folder = await _folder(session)
        if not remote and transcript.folder == Path.cwd():
            connecting.allow_folder(data, Path.cwd())
        _introduce(session, transcript.folder)
        if not await client.workers():
            transcript.note("No worker is running; the prompt will wait for one.", "yellow")
        turn = await session.prompt(prompt, attachments=attach, live=not as_json)
        try:
            return await _watch(turn, transcript, as_json)
        except* BrokenPipeError:  # As under `| head`. The turn's end is unknown, so this exits 1.
            transcript.console.on_broken_pipe()
    return exits.FAILED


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


async def _scripted_env(stack: contextlib.AsyncExitStack, has_stack: bool) -> dict[str, str]:
    if has_stack:
        why = "A running stack has its own model. Give --scripted-model to `longhaul up` instead."
        raise exits.Failure(why, exits.USAGE)
    from longhaul.scripted.model import serve_model

    return (await stack.enter_async_context(serve_model())).env


async def _session(
    client: Client, session_id: str | None, agent: Agent, policy: Policy, insist: bool
) -> Session:
    # A session keeps its policy for good, and an earlier release's did not end in ARTIFACT_TOOL.
    earlier = policy.model_copy(update={"allow": (policy.allow or [])[:-1]})
    for each in (policy, earlier) if insist else (policy,):
        try:
            return await client.open(session_id, agent=agent, policy=each)
        except Refusal as refusal:
            taken = refusal.code in (Code.CONFIGURATION_CONFLICT, Code.STALE_GENERATION)
            if not (session_id and taken):
                raise
    assert session_id
    if insist:
        raise exits.Failure(
            f"Session {session_id!r} was started with other flags or in another folder, and "
            "keeps those. Leave out --agent, --model, --allow and --deny to continue it."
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


async def _watch(turn: Turn, transcript: Transcript, as_json: bool) -> int:
    """The first Ctrl-C ends the turn properly; a second one only leaves."""
    answerer = Answerer(turn.session, transcript)
    one_at_a_time = asyncio.Lock()
    asking: dict[str, asyncio.Task[None]] = {}
    status = exits.INTERRUPTED

    async def ask(request: events.InputRequested) -> None:
        async with one_at_a_time:
            await answerer.answer(request)

    async with asyncio.TaskGroup() as tasks:
        with exits.on_stop_signal(lambda: tasks.create_task(_call_off(turn))):
            async for event in turn:
                cut_output = isinstance(event.payload, events.ToolCompleted)
                payload = event.payload if cut_output else await turn.session.whole(event)
                print_json(event.frame) if as_json else transcript.show(payload)
                match payload:
                    case events.InputRequested():
                        asking[payload.request_id] = tasks.create_task(ask(payload))
                    case events.InputResolved():
                        asking.pop(payload.request_id).cancel()
                    case events.TurnCompleted():
                        status = _STATUS.get(payload.status, exits.FAILED)
    return status


async def _call_off(turn: Turn) -> None:
    try:
        await turn.cancel()
    except Refusal as refusal:
        if refusal.code != Code.UNKNOWN_REQUEST:
            raise
        await turn.session.interrupt()
