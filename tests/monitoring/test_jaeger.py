"""What a real Jaeger shows of a turn that calls the product, loses its worker and sleeps.

With TRACE_PICTURE=docs/images/trace.png, this takes the picture that the docs show.
"""

import asyncio
import json
import os
from collections import Counter

import psutil
import pytest
from playwright.async_api import async_playwright

from longhaul import Client
from longhaul.stack.address import running_stack
from longhaul_contracts import events
from tests.console.browser import launch
from tests.e2e.machine import Machine
from tests.installation import eventually
from tests.monitoring import servers
from tests.runtime.sessions import logged, play

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jaeger")
    with servers.jaeger(folder) as (jaeger, endpoint), Machine(folder) as host:
        host.env["LONGHAUL_POOLS__DEFAULT__SANDBOX"] = "local"  # Its agents signal by files.
        host.jaeger = jaeger
        host.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
            "LONGHAUL_GATEWAY__TRACE_URL": f"{jaeger.base_url}/trace/{{traceId}}",
            "LONGHAUL_LEASE_SECONDS": "2",
            "LONGHAUL_IDLE_SECONDS": "1",
        }
        host.nats_url = host.up("--scripted-model", "--workers", 2).address["natsUrl"]
        yield host


def spans_in(host, session_id):
    """Searches by session, as a person would. Gives each trace's spans in order of their start."""
    tags, found = json.dumps({"gen_ai.conversation.id": session_id}), []
    for service in ("longhaul", "longhaul-runtime"):
        search = {"service": service, "tags": tags}
        found += host.jaeger.get("/api/traces", params=search).json()["data"]
    return {
        trace["traceID"]: [
            {
                **span,
                "name": span["operationName"],
                "parent": next((each["spanID"] for each in span["references"]), None),
                "tags": {each["key"]: each["value"] for each in span["tags"]},
            }
            for span in sorted(trace["spans"], key=lambda span: span["startTime"])
        ]
        for trace in found
    }


def named(spans, prefix):
    return [each for each in spans if each["name"].startswith(prefix)]


async def whole_trace(host, session_id, attempts):
    """Waits until that many workers' shares have arrived, and no span lacks its parent."""

    def arrived():
        traces = spans_in(host, session_id)
        spans = [span for each in traces.values() for span in each]
        ids = {None, *(each["spanID"] for each in spans)}
        is_whole = all(each["parent"] in ids for each in spans)
        return len(named(spans, "invoke_agent")) >= attempts and is_whole and traces

    [(trace_id, spans)] = (await eventually(lambda: asyncio.to_thread(arrived))).items()
    return trace_id, spans


async def worker_of(session, host):
    return psutil.Process(running_stack(host.data).pids[(await session.summary()).worker])


async def test_a_turn_is_one_trace_across_a_reverse_call_a_takeover_and_a_sleep(host, tmp_path):
    client = Client(host.nats_url)

    @client.tool
    async def order_status(order_id: int) -> str:
        """Says where an order is."""
        await asyncio.sleep(0.3)
        return f"Order {order_id} has shipped."

    def has_exported_the_call():
        traces = host.jaeger.get("/api/traces", params={"service": "longhaul-runtime"}).json()
        return "reverse call" in str(traces)

    async with client:
        policy = {"allow": ["mcp", "shell(touch *)", "shell(sleep *)"]}
        session = await client.open("fix-42", agent="claude", policy=policy)
        turn = await play(
            session,
            {"tool": "order_status", "input": {"order_id": 7}},
            {"shell": f"touch {tmp_path}/reached; sleep 600"},
            {"shell": "mkdir approved"},
            {"say": "done"},
        )
        await eventually((tmp_path / "reached").exists)
        await eventually(lambda: asyncio.to_thread(has_exported_the_call))
        killed = (await session.summary()).worker
        (await worker_of(session, host)).kill()
        [request] = await eventually(lambda: logged(session, events.InputRequested))

        async def is_asleep():
            return "idle" in [each.reason for each in await logged(session, events.RuntimeDetached)]

        await eventually(is_asleep)
        await session.answer(request.request_id, "allow")
        assert (await turn.result()).text == "done"

    trace_id, spans = await whole_trace(host, "fix-42", attempts=3)
    [root] = [each for each in spans if not each["parent"]]
    steps = [each for each in spans if each["parent"] == root["spanID"]]
    assert [(each["name"], each["tags"].get("error.type")) for each in steps] == [
        ("append events", None),
        ("invoke_agent claude", "longhaul.worker-lost"),
        ("takeover", None),
        ("invoke_agent claude", None),
        ("wait for approval", None),
        ("wake", None),
        ("invoke_agent claude", None),
    ]
    _, lost, takeover, second, wait, _, _ = steps
    assert lost["tags"]["longhaul.worker.name"] == killed
    assert takeover["tags"]["longhaul.worker.previous"] == killed
    assert takeover["tags"]["longhaul.worker.name"] == second["tags"]["longhaul.worker.name"]
    assert wait["tags"]["longhaul.request.outcome"] == "allowed"
    # The first two are the killed worker's own; the log stood in for the third, and their parent.
    beneath = [each for each in spans if each["parent"] == lost["spanID"]]
    calls = [each for each in beneath if not each["name"].startswith("process")]
    assert [(each["name"], each["tags"].get("error.type")) for each in calls] == [
        ("execute_tool order_status", None),
        ("reverse call tool.execute", None),
        ("execute_tool Bash", "unknown"),
    ]
    assert named(spans, "process longhaul.{tenant}.reply.{session}")
    # It takes any span that outlasts its parent, as a turn does its command, for clock skew.
    warnings = [text for each in spans for text in each["warnings"] or ()]
    assert [each for each in warnings if not each.startswith("clock skew")] == []

    found = await asyncio.to_thread(host.run, "trace", "fix-42", "--json")
    [line] = map(json.loads, found.out.splitlines())
    assert (line["traceId"], line["status"], line["takeovers"]) == (trace_id, "completed", 1)
    await look_at(line["url"], os.environ.get("TRACE_PICTURE"))


async def look_at(url, picture):
    async with async_playwright() as playwright, await launch(playwright) as browser:
        page = await browser.new_page(viewport={"width": 1400, "height": 2000})
        await page.route(lambda asked: not asked.startswith(url.split("/trace/")[0]), _refuse)
        await page.goto(f"{url}?uiEmbed=v0&uiTimelineHideMinimap=1")
        await page.get_by_text("takeover").wait_for()
        if picture:
            await _photograph(page, picture)


async def _refuse(route):
    await route.abort()


async def _photograph(page, path):
    """Folds the journal's spans, widens the column of names, and cuts off what is blank."""
    # The font of these icons would come from the internet.
    await page.add_style_tag(content=".anticon { visibility: hidden }")
    edge = await page.locator(".VerticalResizer--dragger").bounding_box()
    await page.mouse.move(edge["x"] - 4, edge["y"] + 10)
    await page.mouse.down()
    await page.mouse.move(480, 300)
    await page.mouse.up()
    rows = page.locator(".span-row")
    for row in await rows.filter(has_text="_worker.report").all():
        await row.locator(".SpanTreeOffset--iconWrapper").click()
    await page.mouse.move(0, 0)
    last = await rows.last.bounding_box()
    clip = {"x": 0, "y": 0, "width": 1400, "height": last["y"] + last["height"]}
    await page.screenshot(path=path, clip=clip)


async def test_a_frozen_worker_that_wakes_up_adds_no_second_span_for_its_share(host, tmp_path):
    async with Client(host.nats_url) as client:
        session = await client.open("frozen", agent="scripted", policy={"allow": ["*"]})
        turn = await play(session, {"shell": f"touch {tmp_path}/reached; sleep 600"}, {"say": "ok"})
        await eventually((tmp_path / "reached").exists)
        worker = await worker_of(session, host)
        worker.suspend()
        try:
            assert (await turn.result()).status == "completed"
        finally:
            worker.resume()
    logs = host.data / "logs"
    await eventually(lambda: any("The lease ended" in f.read_text() for f in logs.glob("worker*")))
    worker.terminate()  # It exports all that it has before it exits.
    await eventually(lambda: not worker.is_running())
    _, spans = await whole_trace(host, "frozen", attempts=2)
    counted = Counter(each["name"] for each in spans)
    assert [counted[name] for name in ("invoke_agent scripted", "execute_tool shell")] == [2, 1]
