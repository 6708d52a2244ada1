import asyncio
import json
import shutil

import psutil
import psycopg
import pytest

from longhaul.exception_groups import first_cause
from longhaul.runtime import dedicated
from longhaul.settings import BadSettings, Settings
from longhaul_contracts.subjects import SessionKey
from tests.installation import eventually
from tests.product import bootstrap, command, payloads, prompt

POOLS = {"boxes": {"dedicated": True, "sandbox": "local"}}
CONFLICT = "agent-core.bootstrap-session-conflict"
STALE = "longhaul.stale-generation"
BOUND = "runtime.state"


async def place(product, sandbox, session="s", generation=1, **body):
    frame = bootstrap(session, generation, pool="boxes", policy={"allow": ["*"]}, **body)
    await product.publish(frame, session, sandbox and {"longhaul-provider-sandbox-id": sandbox})
    answer = await product.answer(session)
    return answer.get("errorCode", answer["kind"])


async def workers(product, session="s"):
    log = await product.log(session)
    return [each["worker"] for each in payloads(log, "supervisor.runtime.attached")]


@pytest.fixture
async def worker(installation, tmp_path):
    installation.settings |= {"pools": POOLS, "lease_seconds": 3}
    await installation.start("binder", "journal", "payloads")

    async def start(sandbox, **settings):
        own = {"pool": "boxes", "work_dir": tmp_path / sandbox, "sandbox_id": sandbox}
        return await installation.start("runtime", worker_name=sandbox, **own | settings)

    return start


async def test_a_sandbox_is_one_sessions_for_good(installation, product):
    await installation.start("binder", pools=POOLS, tenants=["default", "other"])
    for unnamed in None, "x" * 513, "a\0":
        assert await place(product, unnamed) == "agent-core.bootstrap-admission-rejected"
    assert await place(product, "a", serves=["nothing"]) != BOUND
    assert await place(product, "a", "t") == BOUND
    assert await place(product, "a") == CONFLICT
    assert await place(product, "b", "t") == STALE
    assert await place(product, "b") == BOUND
    assert await place(product, "a", generation=3) == CONFLICT
    assert await place(product, "c", generation=2) == BOUND
    assert await place(product, "b", generation=1) == STALE
    assert await place(product, "b", "u") == CONFLICT
    assert await place(product, "b", generation=3) == BOUND

    acks = await product.nats.subscribe("longhaul.other.ack.s")
    frame = json.dumps(bootstrap(pool="boxes")).encode()
    headers = {"Longhaul-Provider-Sandbox-Id": "b"}
    await product.nats.publish("longhaul.other.cmd.s", frame, headers=headers)
    assert json.loads((await acks.next_msg(60)).data)["errorCode"] == CONFLICT


async def test_a_race_has_one_winner_and_its_losers_keep_nothing(
    installation, product, postgres_url
):
    for _ in range(2):
        await installation.start("binder", pools=POOLS)
    races = {
        CONFLICT: [place(product, "wanted", f"s{n}") for n in range(8)],
        STALE: [place(product, f"a{n}", "one-body") for n in range(8)],
        "agent-core.bootstrap-configuration-conflict": [
            place(product, f"b{n}", "many-bodies", labels={"n": str(n)}) for n in range(8)
        ],
    }
    for code, race in races.items():
        assert sorted(await asyncio.gather(*race)) == [code] * 7 + [BOUND]
    with psycopg.connect(postgres_url) as db:
        assert db.execute("SELECT count(*) FROM longhaul.sessions").fetchone() == (3,)
    for row in "ab":
        later = [await place(product, f"{row}{n}", f"later-{row}{n}") for n in range(8)]
        assert sorted(later) == [CONFLICT] + [BOUND] * 7


async def test_a_session_runs_only_in_its_sandbox_also_after_a_restart(worker, product, tmp_path):
    await worker("shared", sandbox_id=None, pools={"boxes": {}})
    first = await worker("a")
    for sandbox, session in ("b", "t"), ("a", "s"):
        await place(product, sandbox, session)
        await product.send(command("p1"), session)
    await product.logged("agent.turn.completed")
    [file] = (tmp_path / "a" / "bindings").iterdir()
    assert json.loads(file.read_text()) == {
        "version": 1,
        "sandbox": "a",
        "tenant": "default",
        "session": "s",
    }
    await first.stop()
    await worker("a")
    await product.send(command("p2"))
    await product.logged("agent.turn.completed", 2)
    assert (await workers(product), await workers(product, "t")) == (["a", "a"], [])


async def test_a_reconnect_moves_a_session_and_stops_its_agent_in_the_old_sandbox(
    worker, product, tmp_path
):
    await worker("a")
    await worker("b")
    await place(product, "a")
    await product.send(command("p1", prompt([{"shell": "echo kept > note"}])))
    await product.logged("agent.turn.completed")
    assert await place(product, "a", generation=2) == BOUND
    steps = [{"shell": f"echo $$ > {tmp_path}/pid; exec sleep 600"}, {"shell": "cat note"}]
    await product.send(command("p2", prompt(steps)))
    pid = int(
        await eventually(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    )

    assert await place(product, "b", generation=3) == BOUND
    await product.logged("agent.turn.completed", 2)
    _, cut_off, last = await product.logged("agent.tool.completed", 3)
    assert (cut_off["status"], last["output"].strip()) == ("unknown", "kept")
    assert await workers(product) == ["a", "b"]
    await eventually(lambda: not psutil.pid_exists(pid))


async def stopped(services):
    await eventually(services._task.done)
    error = first_cause(services._task.exception())
    services._task = asyncio.sleep(0)
    return error


async def test_nothing_runs_until_the_binding_is_on_disk(worker, product, tmp_path):
    running = await worker("a")
    shutil.rmtree(tmp_path / "a" / "bindings")
    await place(product, "a")
    await product.send(command("p1", prompt([{"shell": "true"}])))
    error = await stopped(running)
    assert isinstance(error, OSError)
    assert "agent-core.supervisor-persistence-failed" in str(error)
    [detached] = await product.logged("supervisor.runtime.detached")
    assert detached["excused"]
    assert payloads(await product.log(), "agent.tool.started") == []


async def test_a_worker_that_has_had_a_session_stops_rather_than_take_another(
    worker, product, tmp_path
):
    await (await load(tmp_path / "a")).bind(SessionKey("default", "earlier"))
    running = await worker("a")
    await place(product, "a")
    await product.send(command("p1"))
    assert "agent-core.supervisor-multiple-bindings" in str(await stopped(running))
    assert await workers(product) == []


async def load(work_dir, **settings):
    own = {"pools": POOLS, "pool": "boxes", "sandbox_id": "a", "work_dir": work_dir}
    return await dedicated.load(Settings(**own | settings))


@pytest.mark.parametrize(
    "settings",
    [
        {"sandbox_id": None},
        {"pool": "default"},
        {"pool": "unknown"},
        {"work_dir": None},
        {"sandbox_id": " a"},
        {"sandbox_id": "a\nb"},
        {"sandbox_id": "a" * 513},
    ],
)
async def test_settings_that_do_not_fit_together_are_refused(tmp_path, settings):
    with pytest.raises(BadSettings, match=r"agent-core\.supervisor-invalid-config"):
        await load(**{"work_dir": tmp_path, **settings})


async def test_a_binding_is_found_again_or_its_fault_is_named(tmp_path):
    first, second = await load(tmp_path), await load(tmp_path)
    await first.bind(SessionKey("shop", "s"))
    assert (await load(tmp_path)).details() == {"sandbox": "a", "tenant": "shop", "session": "s"}
    with pytest.raises(BadSettings, match="supervisor-invalid-config"):
        await load(tmp_path, sandbox_id="b")

    [file] = (tmp_path / "bindings").iterdir()
    good = file.read_text()
    for text in good[:-5], good.replace('"version":1', '"version":2'):
        file.write_text(text)
        with pytest.raises(BadSettings, match="supervisor-persistence-failed"):
            await load(tmp_path)
    file.write_text(good)

    for attempt in second.bind(SessionKey("shop", "t")), load(tmp_path):
        with pytest.raises(BadSettings, match="supervisor-multiple-bindings"):
            await attempt
