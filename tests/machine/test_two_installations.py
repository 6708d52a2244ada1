"""An edge and its manager, each a `longhaul up` with servers of its own."""

import json

import pytest

from tests.e2e.machine import Machine, frames, script, until
from tests.ports import free_ports

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def test_a_decision_outlasts_an_outage_of_each_side(machine, certificate, tmp_path):
    manager, listen = machine, f"127.0.0.1:{free_ports(1)[0]}"
    gateway = {"listen": listen, "url": f"https://{listen}", **certificate.files}
    manager.env |= {f"LONGHAUL_GATEWAY__{k.upper()}": str(v) for k, v in gateway.items()}
    managing = manager.up("--workers", 0)
    assert managing.address["httpUrl"] == gateway["url"]
    _, toml, _, variable = manager.run("edge", "add", "shop").out.split("\n\n")

    (tmp_path / "edge").mkdir()
    with Machine(tmp_path / "edge") as edge:
        (edge.folder / "longhaul.toml").write_text(toml)
        assert edge.run("up").status == 78
        edge.env |= [variable.split()[1].split("=")]
        edge.env["USER"], reporting = "bob", edge.up()
        prompt = script({"shell": "echo ran >> note"})
        asking = edge.start("run", "--agent", "scripted", "--session", "s", prompt)
        asking.shows("Allow it?").process.kill()
        assert "--edge shop s r1" in until(
            lambda: "echo ran" in (listed := manager.run("approvals").out) and listed
        )
        reporting.process.terminate()
        assert reporting.status == 0

        assert "will pick it up" in manager.run("approve", "--edge", "shop", "s").out
        assert "already answered here by 'ada'" in manager.run("deny", "--edge", "shop", "s").err
        managing.process.terminate()
        assert managing.status == 0
        edge.up()
        manager.up("--workers", 0)
        idle = ("sessions", "--edge", "*", "--state", "idle", "--json")
        assert json.loads(until(lambda: manager.run(*idle).out))["edge"] == "shop"
        assert (edge.folder / "note").read_text() == "ran\n"
        [row] = frames(edge.run("audit").out)
        assert (row["person"], row["personId"], row["outcome"]) == ("ada", "manager:ada", "ok")

    assert json.loads(manager.run("edge", "list", "--json").out)["pending"] == 0
    assert manager.run("edge", "remove", "shop").status == 0
    assert manager.run("edge", "list", "--json").out == ""
