"""The commands and their flags."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from longhaul.cli.agent_commands import agent
from longhaul.cli.data_commands import keeping
from longhaul.cli.declaring import Data, Json, SessionId, execute
from longhaul.cli.guard_commands import guards
from longhaul.cli.machine_commands import machine
from longhaul.cli.model_command import model
from longhaul.cli.operator_commands import operator
from longhaul.cli.policy_commands import policy
from longhaul.cli.supervisor_command import supervisor
from longhaul.cli.token_commands import token
from longhaul.cli.trace_command import traces

app = typer.Typer(
    help="Durable sessions for coding agents. Start with `longhaul demo`.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
tenant = typer.Typer(help="Manage tenants.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(tenant, name="tenant")
app.add_typer(agent, name="agent")
app.add_typer(token, name="token")
app.add_typer(policy, name="policy")
app.add_typer(guards)
app.add_typer(supervisor)
app.add_typer(operator)
app.add_typer(traces)
app.add_typer(keeping)
app.add_typer(machine)
app.add_typer(model)

At = Annotated[
    int | None,
    Option(min=1, metavar="SEQ", help="As of the turn that holds this event. [default: the last]"),
]
AgentFolder = Annotated[Path, Argument(help="The agent's folder.")]
ScriptedModel = Annotated[
    bool, Option("--scripted-model", help="Point agents at the scripted model, which needs no key.")
]
Agent = Annotated[
    str | None,
    Option(
        metavar="NAME|FOLDER",
        help="claude, codex, acp:NAME, muse, scripted, or an agent's folder. [default: claude]",
    ),
]
Continued = Annotated[str | None, Option(metavar="ID", help="Continue this session, or start it.")]
Model = Annotated[str | None, Option(metavar="NAME", help="The agent's model.")]
Allow = Annotated[
    list[str] | None,
    Option(metavar="PATTERN", help="What runs unasked, as in edit or 'shell(git *)'."),
]
Approve = Annotated[
    list[str] | None, Option(metavar="PATTERN", help="What asks, even if it is allowed.")
]
Deny = Annotated[list[str] | None, Option(metavar="PATTERN", help="What never runs.")]
Unattended = Annotated[bool, Option("--unattended", help="Deny what would ask.")]
Budget = Annotated[
    list[str] | None,
    Option(metavar="SCOPE.MEASURE=N", help="As in session.usd=2 or turn.steps=50. Repeatable."),
]


def _version(asked: bool) -> None:
    if asked:
        from longhaul import build

        print("longhaul {version} (commit {commit}, built {buildTime})".format_map(build.facts()))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        Option(
            "--version",
            callback=_version,
            is_eager=True,
            help="Print the version, commit and build time.",
        ),
    ] = False,
) -> None:
    pass


@app.command()
def demo() -> None:
    """The tour, with no key and no Docker."""
    execute("demo")


@app.command()
def up(
    data: Data = None,
    workers: Annotated[int, Option(min=0, max=64, metavar="N", help="Worker processes.")] = 2,
    allow: Annotated[
        list[Path] | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="A folder that sessions may work in. Repeatable. [default: the current one]",
        ),
    ] = None,
    agents: Annotated[
        list[Path] | None,
        Option(
            "--agent", metavar="FOLDER", help="An agent to serve, with its triggers. Repeatable."
        ),
    ] = None,
    scripted_model: ScriptedModel = False,
    json: Json = False,
) -> None:
    """Run everything on this machine until stopped."""
    folders = {"allow": allow or [], "agents": agents or []}
    execute("up", data, workers=workers, scripted=scripted_model, as_json=json, **folders)


@app.command()
def serve(
    services: Annotated[
        list[str],
        Argument(
            metavar="SERVICE...", help="binder, journal, rpc, payloads, runtime, gateway, or all."
        ),
    ],
) -> None:
    """Run services against your own NATS and Postgres.

    Exits 0 when stopped, 75 when a restart may help, and 78 for bad configuration.
    """
    execute("serve", names=services)


@app.command()
def run(
    prompt: Annotated[str, Argument(help="What to do, or - to read that from standard input.")],
    agent: Agent = None,
    session: Continued = None,
    model: Model = None,
    attach: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE", exists=True, dir_okay=False, help="A file for the agent. Repeatable."
        ),
    ] = None,
    allow: Allow = None,
    approve: Approve = None,
    deny: Deny = None,
    unattended: Unattended = False,
    budget: Budget = None,
    data: Data = None,
    scripted_model: ScriptedModel = False,
    json: Json = False,
) -> None:
    """Run one turn in the current folder.

    Uses a running stack, or starts one for the turn. Exits 0 if the turn completes, 1 if it
    fails or is blocked, and 130 if it is interrupted.
    """
    execute(
        "run",
        data,
        prompt=prompt,
        agent=agent,
        session_id=session,
        model=model,
        attach=attach or [],
        rules={"allow": allow or [], "approve": approve or [], "deny": deny or []},
        unattended=unattended,
        budget=budget or [],
        scripted=scripted_model,
        as_json=json,
    )


@app.command()
def chat(
    agent: Agent = None,
    session: Continued = None,
    model: Model = None,
    allow: Allow = None,
    approve: Approve = None,
    deny: Deny = None,
    unattended: Unattended = False,
    budget: Budget = None,
    data: Data = None,
    scripted_model: ScriptedModel = False,
) -> None:
    """Talk to an agent in the current folder, turn after turn.

    /help lists its commands. Ctrl-C interrupts a turn, and Ctrl-D leaves the session as it is.
    """
    execute(
        "chat",
        data,
        agent=agent,
        session_id=session,
        model=model,
        rules={"allow": allow or [], "approve": approve or [], "deny": deny or []},
        unattended=unattended,
        budget=budget or [],
        scripted=scripted_model,
    )


@app.command()
def init(folder: AgentFolder = Path()) -> None:
    """Write an agent's folder: agent.yaml, instructions.md and tests.yaml."""
    execute("init", folder=folder)


@app.command("test")
def run_tests(
    folder: AgentFolder = Path(),
    only: Annotated[
        list[str] | None, Option(metavar="NAME", help="Run just this case. Repeatable.")
    ] = None,
    junit: Annotated[
        Path | None, Option(metavar="FILE", dir_okay=False, help="Write a JUnit XML report.")
    ] = None,
    data: Data = None,
    scripted_model: ScriptedModel = False,
    json: Json = False,
) -> None:
    """Run the cases of an agent's tests.yaml, each in a new session and workspace.

    Exits 0 if all pass, 1 if one fails, and 78 for a mistake in a file.
    """
    flags = {"only": only or [], "junit": junit, "scripted": scripted_model, "as_json": json}
    execute("test", data, path=folder, **flags)


@app.command()
def events(
    session: SessionId,
    after: Annotated[int, Option(min=0, metavar="N", help="Start after this seq.")] = 0,
    follow: Annotated[bool, Option("--follow", "-f", help="Wait for more.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Print a session's log."""
    execute("events", data, session_id=session, after=after, follow=follow, as_json=json)


@app.command()
def sessions(
    state: Annotated[
        str | None,
        Option("--state", help="Only starting, idle, running, waiting, stopped or error."),
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Only with this label. Repeatable.")
    ] = None,
    edge: Annotated[
        str | None,
        Option(metavar="NAME", help="Those that this edge has reported, or with '*' every edge."),
    ] = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="At most this many.")] = 50,
    data: Data = None,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    execute("sessions", data, state=state, labels=label or [], edge=edge, limit=limit, as_json=json)


@app.command()
def transcript(
    session: SessionId,
    limit: Annotated[int, Option(min=1, max=500, metavar="N", help="Messages in the page.")] = 50,
    before: Annotated[
        str | None, Option(metavar="WHEN", help="A time, or the cursor of a later page.")
    ] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Print the newest page of a session's conversation."""
    execute("pages", data, session_id=session, limit=limit, before=before, as_json=json)


@app.command()
def queue(
    session: SessionId,
    cancel: Annotated[str | None, Option(metavar="COMMAND", help="Drop this prompt.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List a session's queued prompts."""
    execute("queue", data, session_id=session, cancel=cancel, as_json=json)


@app.command()
def tasks(
    session: SessionId,
    stop: Annotated[str | None, Option(metavar="TASK", help="Stop this task.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List the background tasks of a session's agent."""
    execute("tasks", data, session_id=session, stop=stop, as_json=json)


@app.command()
def configure(
    session: SessionId,
    model: Annotated[str | None, Option(metavar="NAME", help="See `agent models`.")] = None,
    effort: Annotated[str | None, Option(metavar="LEVEL", help="The reasoning effort.")] = None,
    memory_mb: Annotated[int | None, Option(min=1, metavar="N", help="The memory limit.")] = None,
    cpus: Annotated[float | None, Option(metavar="N", help="The CPU limit, in cores.")] = None,
    data: Data = None,
) -> None:
    """Change a session's model or limits, for later turns."""
    changes = {"model": model, "reasoning_effort": effort, "memory_mb": memory_mb, "cpus": cpus}
    execute("configure", data, session_id=session, changes=changes)


@app.command()
def adopt(
    history: Annotated[
        Path, Argument(exists=True, dir_okay=False, help="Claude Code's or Codex's JSONL file.")
    ],
    into: Annotated[
        str | None, Option("--session", metavar="ID", help="The new session's id.")
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Who goes on with it. [default: who wrote it]")
    ] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Make a session of an agent's own history, in the current folder; print its id."""
    execute("adopt", data, history=history, into=into, agent=agent, as_json=json)


@app.command()
def fork(
    session: SessionId,
    at: At = None,
    into: Annotated[
        str | None, Option("--session", metavar="ID", help="The new session's id.")
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help="Hand it to another provider.")
    ] = None,
    data: Data = None,
) -> None:
    """Start a session from another's conversation and files; print its id."""
    execute("fork", data, session_id=session, at=at, into=into, agent=agent)


@app.command()
def diff(session: SessionId, at: At = None, data: Data = None) -> None:
    """Print a session's changes to its files, as a patch."""
    execute("files", data, session_id=session, at=at, folder=None)


@app.command()
def checkout(
    session: SessionId,
    folder: Annotated[Path, Argument(help="A new or empty folder.")],
    at: At = None,
    data: Data = None,
) -> None:
    """Write a session's files into a folder."""
    execute("files", data, session_id=session, at=at, folder=folder)


@app.command()
def artifacts(
    session: SessionId,
    save: Annotated[
        Path | None, Option(metavar="DIR", help="Download them into this folder.")
    ] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List the files that a session's agent has published."""
    execute("artifacts", data, session_id=session, folder=save, as_json=json)


@tenant.command("add")
def add_tenant(
    name: Annotated[str, Argument(help="1 to 32 lowercase letters, digits or hyphens.")],
    data: Data = None,
    json: Json = False,
) -> None:
    """Issue NATS credentials that reach only this tenant.

    For your own NATS, print the permissions to add.
    """
    execute("tenant", data, name=name, as_json=json)
