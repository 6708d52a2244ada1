"""`longhaul trace`, with no collector anywhere."""

import json

import pytest

from longhaul.cli.exits import Failure
from longhaul.cli.sessions import trace
from longhaul.settings import Settings
from tests.product import command

FIRST, SECOND, UNSAMPLED = "a" * 32, "b" * 32, "c" * 32


async def test_each_turn_has_the_trace_of_its_own_prompt(installation, product, nats_url, capsys):
    await installation.start("binder", "journal", "payloads")
    await product.bind()
    span = "d" * 16
    # They are queued, so each turn is started in the trace of the one before, or in none.
    parents = f"00-{FIRST}-{span}-01", f"00-{SECOND}-{span}-03", f"00-{UNSAMPLED}-{span}-00", "junk"
    for number, parent in enumerate(parents):
        await product.publish(command(f"p{number}"), headers={"traceparent": parent})
        await product.answer()
    settings = Settings(nats_url=nats_url, gateway={"trace_url": "http://viewer/{traceId}"})

    async def printed(session="s", turn=None, as_json=False):
        assert await trace.main(settings, session, turn, as_json) == 0
        return capsys.readouterr()

    assert (await printed()).out == "The session has had no turn.\n"
    await installation.start("runtime")
    await product.logged("agent.turn.completed", 4)
    lines = map(json.loads, (await printed(as_json=True)).out.splitlines())
    assert [(each["turnId"], each["traceId"], each["sampled"], each["url"]) for each in lines] == [
        ("t1", FIRST, True, f"http://viewer/{FIRST}"),
        ("t2", SECOND, True, f"http://viewer/{SECOND}"),
        ("t3", UNSAMPLED, False, None),
        ("t4", None, False, None),
    ]
    out, err = await printed()
    assert [line.split(None, 2)[2].split() for line in out.splitlines()[2:]] == [
        ["completed", "0", f"http://viewer/{SECOND}"],
        ["completed", "0", UNSAMPLED, "(not", "sampled)"],
        ["completed", "0", "none"],
    ]
    assert "OTEL_EXPORTER_OTLP_ENDPOINT" in err
    out, err = await printed(turn="t2")
    assert (len(out.splitlines()), SECOND in out, err) == (2, True, "")
    with pytest.raises(Failure, match="no turn 't9'"):
        await printed(turn="t9")
    with pytest.raises(Failure, match="no session 'nope'"):
        await printed("nope")
