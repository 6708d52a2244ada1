"""What the services count, as `/metrics` and a real Prometheus give it."""

import asyncio
import json
import re

import httpx
import psycopg
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from longhaul import Client
from tests.chaos.proxy import Proxy
from tests.e2e.machine import Machine
from tests.installation import eventually
from tests.monitoring import servers
from tests.product import command, prompt
from tests.runtime.sessions import play

RULES = yaml.safe_load((servers.MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
PANELS = json.loads((servers.MONITORING / "dashboard.json").read_text())["panels"]
PANEL_QUERIES = [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
LABELS = {"tenant", "pool", "status", "reason", "type", "dependency", "le"}


class Scrape:
    def __init__(self, text):
        families = text_string_to_metric_families(text)
        self.samples = [s for each in families for s in each.samples if s.name != "target_info"]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        found = [
            each.value
            for each in self.samples
            if each.name == f"longhaul_{name}" and labels.items() <= each.labels.items()
        ]
        return sum(found) if found else None


async def scrape(address, until=lambda _: True):
    async with httpx.AsyncClient(trust_env=False, verify=False) as http:

        async def scraped():
            response = await http.get(f"http://{address}/metrics")
            assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
            return until(now := Scrape(response.text)) and now

        return await eventually(scraped)


async def test_what_committed_is_counted_once_under_labels_that_no_user_chose(
    installation, product
):
    address = servers.free_address()
    await installation.start(health_listen=address)
    fresh = await scrape(address)
    counters = ("turns_total", "takeovers_total", "tokens_total", "cost_usd_total")
    assert [fresh(each) for each in counters] == [0, 0, 0, 0]

    await product.bind("mine", agent={"provider": "scripted", "model": "my-own-model"})
    spending = [{"usage": {"tokens": 900, "usd": 0.25}}, {"usage": {"tokens": 70}}, {"say": "hi"}]
    for frame in [command("p1", prompt(spending))] * 2 + [command("p2", prompt([{"fail": "no"}]))]:
        await product.send(frame, "mine")
    await product.logged("agent.turn.completed", 2, "mine")
    now = await scrape(address, lambda now: now("sessions_attached"))
    log = await product.log("mine")
    assert now("commit_events_sum") == len(log)
    assert now("commit_size_bytes_sum") == sum(
        len(each.data) for each in await product.stream(len(log), "mine")
    )
    assert now("ack_latency_seconds_count") == 4
    assert 0 < now("publish_lag_seconds_count") <= now("commit_events_count") < len(log)
    assert [now("turns_total", status=each) for each in ("completed", "failed")] == [1, 1]
    assert now("tokens_total", tenant="default", type="input") == 970
    assert (now("cost_usd_total"), now("unpriced_tokens_total")) == (0.25, 70)
    assert (now("leases", pool="default"), now("slots"), now("dependency_up")) == (1, 16, 2)

    assert {name for each in now.samples for name in each.labels} == LABELS
    assert not {"mine", "my-own-model"} & {v for s in now.samples for v in s.labels.values()}
    exported = {each.name for each in now.samples}
    queries = " ".join([*PANEL_QUERIES, *(each["expr"] for each in RULES)])
    assert set(re.findall(r"longhaul_\w+", queries)) - exported == set()
    families = {re.sub(r"_(bucket|sum|count)$", "", name) for name in exported}
    manual = (servers.MONITORING.parents[1] / "docs/reference/monitoring.md").read_text()
    assert set(re.findall(r"`(longhaul_\w+)`", manual)) == families


@pytest.mark.slow
async def test_two_replicas_that_race_for_a_session_count_each_event_once(installation, product):
    addresses = [servers.free_address() for _ in range(2)]
    for address in addresses:
        await installation.start("binder", "journal", health_listen=address)
    await product.bind()
    await asyncio.gather(*(product.publish(command(f"p{number}")) for number in range(200)))
    for _ in range(200):
        await product.answer()
    counted = [(await scrape(each))("commit_events_sum") for each in addresses]
    assert all(counted)
    assert sum(counted) == len(await product.log())


@pytest.mark.slow
async def test_backlogs_show_and_unknown_figures_are_left_out(installation, product, postgres_url):
    address = servers.free_address()
    async with Proxy(postgres_url) as proxy:
        await installation.start("journal", health_listen=address, postgres_url=proxy.url)
        binder = await installation.start("binder")
        await product.bind()
        await product.send(command("p1"))
        await binder.stop()
        for number in range(3):
            await product.publish(command(f"later{number}"))
        now = await scrape(address, lambda now: now("commands_waiting", tenant="default") == 3)
        assert (now("sessions_queued"), now("sessions_held_back"), now("leases")) == (1, 0, 0)
        assert now("queue_wait_seconds") > 0
        with proxy.stalled():
            now = await scrape(address, lambda now: not now("dependency_up", dependency="postgres"))
            assert (now("sessions_queued"), now("commands_waiting")) == (None, 3)
        await installation.stop()


@pytest.mark.slow
async def test_a_journal_outlives_a_query_that_postgres_refuses(installation, postgres_url, caplog):
    address = servers.free_address()
    await installation.start("journal", health_listen=address)
    await scrape(address, lambda now: now("leases") == 0)
    with psycopg.connect(postgres_url, autocommit=True) as db:
        db.execute("ALTER FUNCTION longhaul.time_of RENAME TO away")
        await scrape(address, lambda now: now("leases") is None)
        db.execute("ALTER FUNCTION longhaul.away RENAME TO time_of")
    await scrape(address, lambda now: now("leases") == 0)
    assert caplog.text.count("The gauges cannot be read") == 1


@pytest.mark.slow
async def test_prometheus_scrapes_real_processes_and_has_an_answer_for_every_query(
    installation, tmp_path, nats_url
):
    shared = {f"LONGHAUL_{name.upper()}": str(v) for name, v in installation.settings.items()}
    shared |= {"LONGHAUL_SECRET_KEYS": "k" * 32, "LONGHAUL_DATA": "", "LONGHAUL_LEASE_SECONDS": "2"}
    targets = [servers.free_address() for _ in range(4)]

    def serve(address, *names, **env):
        env = {**shared, "LONGHAUL_HEALTH_LISTEN": address, **env}
        return machine.start("serve", *names, env=env).shows("Ready")

    def answer(query):
        query = query.replace("$__rate_interval", "5m").replace("$__range", "1h")
        found = http.get("/api/v1/query", params={"query": query}).raise_for_status().json()
        return [each["value"][1] for each in found["data"]["result"] if each["value"][1] != "NaN"]

    def alerts():
        [group] = http.get("/api/v1/rules").json()["data"]["groups"]
        return all(each["health"] == "ok" for each in group["rules"]) and group["rules"]

    with Machine(tmp_path) as machine, servers.prometheus(tmp_path, targets) as http:
        machine.env["LONGHAUL_POOLS__DEFAULT__SANDBOX"] = "local"  # Its agents signal by files.
        serve(targets[0], "binder")
        serve(targets[1], "journal", "payloads")
        doomed = serve(targets[2], "runtime")
        await eventually(lambda: answer("longhaul_takeovers_total") == ["0", "0"])
        async with Client(nats_url) as client:
            session = await client.open(agent="scripted", policy={"allow": ["*"]})
            gate = {"shell": f"touch {tmp_path}/reached; sleep 600"}
            turn = await play(session, {"usage": {"tokens": 5, "usd": 1}}, gate, {"say": "ok"})
            await eventually((tmp_path / "reached").exists)
            doomed.process.kill()
            await eventually(lambda: answer('ALERTS{alertname="LonghaulNoWorkers"}'))
            serve(targets[3], "runtime", LONGHAUL_WORK_DIR=str(tmp_path / "other"))
            assert (await turn.result()).status == "completed"
            await (await session.prompt("again")).result()
        await eventually(lambda: answer("sum(longhaul_turns_total)") == ["2"])
        assert answer("sum(longhaul_takeovers_total)") == ["1"]
        assert answer('sum(longhaul_detachments_total{reason="lost"})') == ["1"]
        for query in PANEL_QUERIES:
            await eventually(lambda query=query: answer(query))
        await eventually(lambda: answer('ALERTS{alertname="LonghaulWorkersLost"}'))
        raised = {each["name"] for each in await eventually(alerts) if each["alerts"]}
        assert {"LonghaulProcessDown", "LonghaulWorkersLost"} <= raised
        assert not {"LonghaulNoJournal", "LonghaulDependencyDown"} & raised
