"""A planted secret that real Claude Code prints is kept nowhere."""

import asyncio
import base64
import subprocess

import nats

from longhaul import Client, checkpoints
from longhaul.checkpoints.restorer import restore
from longhaul.stack import programs
from longhaul_contracts import events, rpc
from tests.git_server import git_server
from tests.runtime.sessions import ALLOW, logged, play

SUPPLIED, ISSUED = "supplied-9f3a1c7e5b2d", "issued-4e8b6d2f0a7c"
GIT_TOKEN, ISSUED_TOKEN = "git-token-7c1e9a3f5d", "issued-token-2b6f0d8a4e"
SECRETS = (SUPPLIED, ISSUED, GIT_TOKEN, ISSUED_TOKEN)
WITNESS = "witness-6a0c4e8b"


def found_in(data):
    """The planted words that `data` holds: plain, in Postgres's hex, or in base64."""
    return {
        word
        for word in (*SECRETS, WITNESS)
        for raw in [word.encode()]
        for form in (raw, raw.hex().encode(), base64.b64encode(raw)[:16])
        if form in data
    }


def files_under(folder):
    return b"".join(each.read_bytes() for each in folder.rglob("*") if each.is_file())


async def restored(session, folder):
    for number, saved in enumerate(await logged(session, events.CheckpointSaved)):
        if saved.manifest:
            parts = (checkpoints.CONVERSATION, checkpoints.WORKSPACE)
            places = {part: folder / str(number) / part for part in parts}
            await restore(checkpoints.Store.of(session), saved.manifest, places)
    return files_under(folder)


async def test_a_secret_that_the_agent_printed_is_found_nowhere(machine, bodies, tmp_path):
    settings = {"LONGHAUL_TRACE_CONTENT": "true", "LONGHAUL_LOG_LEVEL": "debug"}
    stack = await asyncio.to_thread(machine.up, "--scripted-model", env=settings)
    client, overheard = Client(stack.address["natsUrl"]), []

    @client.serves("credentials.issue")
    async def issue(_: rpc.CredentialRequest):
        return {"value": ISSUED}

    @client.serves("git.issue-token")
    async def issue_token(_: rpc.TokenRequest):
        return {"token": ISSUED_TOKEN}

    async def overhear(message):
        overheard.append(message.data)

    async with (
        git_server(tmp_path / "git") as git,
        client,
        await nats.connect(stack.address["natsUrl"]) as ear,
    ):
        for subject in ("longhaul._worker.>", "longhaul.default.live.>", "_INBOX__worker.>"):
            await ear.subscribe(subject, cb=overhear)
        git.tokens = {GIT_TOKEN}
        url = git.create("app", {"README": "hello"})
        session = await client.open(
            agent={"provider": "claude", "env": {"A": "${SUPPLIED}", "B": "${ISSUED}"}},
            repositories=[{"root": "app", "url": url}],
            policy=ALLOW,
            credentials={"SUPPLIED": SUPPLIED},
            git_token=GIT_TOKEN,
        )
        prints = (
            f"echo {WITNESS} $A $B; printf %s $A | base64; "
            f"for url in {url} http://other.invalid/b.git; do "
            "echo url=$url | git credential fill | grep password; done"
        )
        # Claude Code keeps an output this long in a file of its own.
        steps = {"shell": prints}, {"shell": "seq 30000; echo $A"}, {"say": "done"}
        assert (await (await play(session, *steps)).result()).status == "completed"
        printed = (await logged(session, events.ToolCompleted))[0].output
        assert printed.startswith(f"{WITNESS} *** ***\n***")
        assert printed.count("password=") == 2
        saved = await restored(session, tmp_path / "restored")
        # Only a worker can open what is sealed, and it does for a fork.
        fork = await client.fork(session.id, agent={"provider": "scripted"})
        await (await fork.prompt("hello")).result()
        [home] = machine.data.glob(f"work/homes/{fork.id}-*")
        assert (home / ".claude").is_dir()
        saved += files_under(home)
    assert found_in(files_under(machine.data / "work")) == {SUPPLIED, ISSUED, WITNESS}

    pg_dump = programs.find_postgres().path.resolve().with_name("pg_dump")
    dump = subprocess.check_output([pg_dump, stack.address["postgresUrl"]])
    keys = machine.data / "secret.keys"
    # The third is the tenant's data key.
    assert machine.run("rekey").out == "Encrypted 3 credentials under the first key.\n"
    keys.write_text(f"{'n' * 32}\n{keys.read_text()}")
    assert "Restart it" in machine.run("rekey").err
    stack.process.terminate()
    assert stack.status == 0
    assert not found_in(files_under(machine.data / "work"))
    places = {
        "Postgres": dump,
        "Postgres's files": files_under(machine.data / "postgres"),
        "NATS's store": files_under(machine.data / "nats"),
        "what workers send and get": b"".join(overheard),
        "traces": b"".join(bodies),
        "checkpoints": saved,
    }
    for name, data in places.items():
        assert found_in(data) == {WITNESS}, name
    logs = files_under(machine.data / "logs")
    assert b"Ready" in logs
    assert not found_in(logs + (stack.out + stack.err).encode()) - {WITNESS}
