"""Files that the agent publishes, and a product's copies of large payloads."""

import hashlib
import json

import pytest

from longhaul import Client, Refusal
from longhaul.cli.admin import verify
from longhaul.cli.sessions import artifacts
from longhaul.settings import Settings
from longhaul_contracts import events, limits, rpc
from tests.installation import eventually
from tests.runtime.sessions import ALLOW, logged, play, shell

INITIATE, COMPLETE = rpc.INITIATE_ARTIFACT.name, rpc.COMPLETE_ARTIFACT.name
SHA = hashlib.sha256(b"a,b\n").hexdigest()


async def publish(session, *inputs):
    """Gives how each call ended."""
    steps = [{"tool": "publish_artifact", "input": each} for each in inputs]
    turn = await play(session, {"shell": "echo a,b > t.csv"}, *steps)
    assert (await turn.result()).status == "completed"
    return (await logged(session, events.ToolCompleted))[-len(inputs) :]


@pytest.fixture
async def session(client):
    return await client.open(agent={"provider": "scripted", "cwd": "app"}, policy=ALLOW)


async def test_a_published_file_is_logged_and_can_be_downloaded(session, tmp_path):
    await shell(session, "ln -s t.csv link; touch ../empty")
    named = {"path": "link", "filename": "table", "mediaType": "no type"}
    calls = await publish(session, {"path": "t.csv"}, named, {"path": "../empty"})
    published = await session.artifacts()
    assert [(e.filename, e.media_type, e.byte_size, e.artifact_id) for e in published] == [
        ("t.csv", "text/csv", 4, None),
        ("table", "application/octet-stream", 4, None),
        ("empty", "application/octet-stream", 0, None),
    ]
    assert (published[0].turn_id, published[0].ref) == (calls[0].turn_id, f"sha256:{SHA}")
    await session.download(published[1], tmp_path / "got")
    assert (tmp_path / "got").read_text() == "a,b\n"


async def test_a_spent_quota_refuses_an_artifact(installation, nats_url):
    await installation.start(quota_bytes=100_000)
    async with Client(nats_url) as client:
        session = await client.open(agent="scripted", policy=ALLOW)
        await shell(session, "truncate -s 200000 big")
        refused, published = await publish(session, {"path": "big"}, {"path": "t.csv"})
    assert (refused.status, published.status) == ("error", "ok")
    assert "quota" in refused.output


async def test_only_a_regular_file_of_the_workspace_is_published(session, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    await shell(
        session,
        f"ln -s {secret} out; ln -s {tmp_path} up; ln -s loop loop; mkfifo fifo; "
        f"echo huge > .gitignore; dd if=/dev/null of=huge bs=1 seek={limits.ARTIFACT_BYTES + 1}",
    )
    paths = [str(secret), "out", "up/secret", "../../../../secret", "loop", "fifo", "huge"]
    paths += ["missing", ".", "..", "", "a\0", 7]
    others = [{}, {"path": "t.csv", "filename": "../t"}, {"path": "t.csv", "name": "t"}]
    for call in await publish(session, *({"path": each} for each in paths), *others):
        assert call.status == "error"
        assert call.output.endswith("(longhaul.invalid-file)"), call.output
    assert await session.artifacts() == []


async def test_a_product_that_serves_artifacts_gets_the_bytes(client, answers, server, tmp_path):
    completed, statuses = [], iter([403, 204])
    answers[INITIATE] = lambda body: {
        "artifactId": f"id-{body['filename']}",
        "grant": server.serve("/put", status=next(statuses)),
    }
    answers[COMPLETE] = lambda body: completed.append(body) or {}
    session = await client.open(agent="scripted", policy=ALLOW, serves=[INITIATE, COMPLETE])
    refused, taken = await publish(session, {"path": "t.csv"}, {"path": "t.csv"})
    assert (refused.output.endswith("(longhaul.grant-refused)"), taken.status) == (True, "ok")
    put = server.received[-1]
    assert (put.method, put.body, put.headers["content-type"]) == ("PUT", b"a,b\n", "text/csv")
    described = {"filename": "t.csv", "mediaType": "text/csv", "byteSize": 4, "sha256": SHA}
    assert completed == [{**described, "artifactId": "id-t.csv"}]
    [artifact] = await session.artifacts()
    with pytest.raises(Refusal, match="The product keeps this artifact, as id-t"):
        await session.download(artifact, tmp_path / "got")


async def test_a_file_that_changes_under_its_upload_is_not_published(
    client, answers, server, tmp_path
):
    def change(_):
        next(tmp_path.glob("work/workspaces/*/t.csv")).write_text("c,d\n")
        return {"artifactId": "a", "grant": server.serve("/put", status=204)}

    answers[INITIATE] = change
    session = await client.open(agent="scripted", policy=ALLOW, serves=[INITIATE])
    [call] = await publish(session, {"path": "t.csv"})
    assert call.output.endswith("(longhaul.payload-mismatch)")
    assert (server.received, await session.artifacts()) == ([], [])


async def test_saving_overwrites_nothing_and_stays_in_its_folder(
    session, installation, tmp_path, capsys
):
    names = ["t.csv", "t.csv", "link", "a/b\x1b[2J\n"]
    await publish(session, *({"path": "t.csv", "filename": each} for each in names))
    (folder := tmp_path / "saved").mkdir()
    (folder / "t.csv").write_text("mine")
    (folder / "link").symlink_to(tmp_path / "target")
    settings = Settings(**installation.settings)
    assert await artifacts.main(settings, session.id, folder, True) == 0
    saved = [json.loads(line)["path"] for line in capsys.readouterr().out.splitlines()]
    assert saved == [str(folder / each) for each in ("t-2.csv", "t-3.csv", "link-2", "a_b_[2J_")]
    assert {(folder / each).read_text() for each in saved} == {"a,b\n"}
    assert ((folder / "t.csv").read_text(), (tmp_path / "target").exists()) == ("mine", False)
    assert await artifacts.main(settings, session.id, None, False) == 0
    assert capsys.readouterr().out.splitlines()[2:] == [
        "link · application/octet-stream · 4 bytes",
        r"a/b\x1b[2J · application/octet-stream · 4 bytes",
    ]


async def test_a_damaged_artifact_is_found_by_verify_and_never_saved(
    session, installation, tmp_path, capsys
):
    await publish(session, {"path": "t.csv"})
    settings = Settings(**installation.settings)
    assert await verify.main(settings) == 0
    next(tmp_path.glob(f"payloads/*/*/{SHA}")).write_text("a;b\n")
    assert await verify.main(settings) == 1
    assert await artifacts.main(settings, session.id, tmp_path / "saved", False) == 1
    shown = capsys.readouterr()
    assert ("the artifact of event" in shown.out, "payload-mismatch" in shown.err) == (True, True)
    assert list((tmp_path / "saved").iterdir()) == []


async def test_a_product_that_asks_gets_a_copy_of_each_large_payload(client, answers, server):
    grants = iter([{"code": "longhaul.fenced"}, server.serve("/no", status=500)])
    answers[rpc.PAYLOAD_GRANT.name] = lambda _: next(grants, server.serve("/put", status=204))
    session = await client.open(agent="scripted", serves=[rpc.PAYLOAD_GRANT.name])
    for letter in "xy":
        await (await play(session, {"say": letter * 100_000})).result()
    await eventually(lambda: len(server.received) == 3)
    large = [each async for each in session.history() if each.overflow]
    assert [hashlib.sha256(each.body).hexdigest() for each in server.received] == [
        each.overflow.sha256 for each in large[1:]
    ]
    assert (await session.whole(large[0])).text == "x" * 100_000
    assert len(await logged(session, events.RuntimeAttached)) == 1
