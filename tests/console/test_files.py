"""A session's changes, files and artifacts in the console, and the patch that it downloads."""

import os
import shlex
import subprocess
import sys

from playwright.sync_api import expect

from tests.console.actions import (
    create,
    post,
    prompt,
)

GIT = ("git", "-c", "user.name=Ada", "-c", "user.email=ada@example.com")
STORY = b"".join(b"line %d\n" % number for number in range(40))
BEFORE = {
    "latin1.txt": b"caf\xe9\n",
    "dos.txt": b"one\r\ntwo\r\n",
    "logo.bin": bytes(range(256)),
    "old name.txt": STORY,
    "run.sh": b"echo hi\n",
    "gone.txt": b"bye\n",
}
EDITS = r"""
import os, pathlib
write = lambda name, data: pathlib.Path(name).write_bytes(data)
write("latin1.txt", b"caf\xe9 cr\xe8me\n")
write("dos.txt", b"one\r\n2\r\n")
write("logo.bin", bytes(range(255, -1, -1)))
os.renames("old name.txt", "docs/naïve.txt")
os.chmod("run.sh", 0o755)
os.remove("gone.txt")
write('a "tab"\t<b>.txt', b"no newline")
write(os.fsdecode(b"r\xe9sum\xe9"), b"")
write("huge.txt", b"".join(b"row %d\n" % number for number in range(200_000)))
os.symlink("run.sh", "link")
write("../outside.txt", b"not in the repository\n")
"""


def git(folder, *arguments):
    env = {"PATH": os.environ["PATH"]}
    subprocess.run([*GIT, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def contents(folder):
    found = (e for e in folder.rglob("*") if ".git" not in e.parts and not e.is_dir())
    return {
        str(each.relative_to(folder)): each.readlink()
        if each.is_symlink()
        else (each.stat().st_mode & 0o100, each.read_bytes())
        for each in found
    }


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    return download.value.path()


def visit(page, tab):
    page.get_by_role("navigation", name="Session").get_by_role("link", name=tab).click()


def test_changes_follow_a_turn_and_their_patch_applies_to_the_source(page, host):
    (source := host.folder / "source").mkdir()
    for name, data in BEFORE.items():
        (source / name).write_bytes(data)
    for command in ("init",), ("add", "."), ("commit", "-m", "Start"):
        git(source, *command)
    git(host.folder, "clone", "source", "expected")
    subprocess.run([sys.executable, "-c", EDITS], cwd=host.folder / "expected", check=True)
    expected = contents(host.folder / "expected")

    create(page, host, "edits", repositories=[{"root": "app", "url": str(source)}])
    page.goto("/#/sessions/edits/changes")
    expect(page.get_by_text("No changes")).to_be_visible()
    gate = host.folder / "gate"
    prompt(
        page,
        host,
        "edits",
        {"shell": shlex.join([sys.executable, "-c", EDITS])},
        {"shell": f"until [ -e {gate} ]; do sleep 0.05; done"},
        {"tool": "publish_artifact", "input": {"path": "run.sh"}},
        {"sleep": 600},
    )
    expect(page.locator(".change summary")).to_have_text(
        [
            r'addeda "tab"\t<b>.txt+1',
            "renamedold name.txt → docs/naïve.txt",
            "modifieddos.txt+1-1",
            "deletedgone.txt-1",
            "addedhuge.txt2.0 MiB",
            "modifiedlatin1.txt+1-1",
            "addedlinksymlink+1",
            "modifiedlogo.binbinary · 256 B",
            "modifiedrun.shfile → executable",
            r"addedr\xe9sum\xe9empty",
        ]
    )
    expect(page.get_by_text("leaves out 1 changed file outside app")).to_be_visible()
    change = page.locator(".change").filter
    expect(change(has_text="latin1.txt").locator(".added")).to_have_text("+café crème")
    expect(change(has_text="dos.txt").locator(".added")).to_have_text("+2CRLF")
    change(has_text="huge.txt").locator("summary").click()
    expect(change(has_text="huge.txt").locator(".added")).to_have_count(999)
    patch = downloaded(page, "Download patch")
    git(source, "apply", patch)
    assert contents(source) == expected
    with (printed := host.folder / "printed").open("wb") as out:
        assert "leaves out 1 changed file" in host.run("diff", "edits", stdout=out).err
    assert printed.read_bytes() == patch.read_bytes()

    visit(page, "Artifacts")
    expect(page.get_by_text("No artifacts")).to_be_visible()
    gate.touch()
    expect(page.locator(".artifact")).to_contain_text("run.sh")
    post(page, host, "sessions/edits/commands", type="agent.interrupt")

    visit(page, "Files")
    page.get_by_role("button", name="app/").click()
    (unpacked := host.folder / "unpacked").mkdir()
    subprocess.run(["tar", "-xf", downloaded(page, "Download folder")], cwd=unpacked, check=True)
    assert contents(unpacked) == expected
    page.get_by_text("latin1.txt", exact=True).click()
    expect(page.locator(".diff")).to_have_text("café crème")
    assert downloaded(page, "Download").read_bytes() == b"caf\xe9 cr\xe8me\n"

    post(page, host, "sessions/edits/fork", sessionId="further")
    prompt(page, host, "further", {"shell": "echo more > more.txt"}, {"shell": "rm dos.txt"})
    page.goto("/#/sessions/further/changes")
    expect(page.locator(".change summary code")).to_have_text(["dos.txt", "more.txt"])
    page.get_by_label("Since").select_option("original")
    expect(page.get_by_text("11 files changed")).to_be_visible()
    git(host.folder, "clone", "source", "clone")
    git(host.folder / "clone", "apply", downloaded(page, "Download patch"))
    del expected["dos.txt"]
    assert contents(host.folder / "clone") == expected | {"more.txt": (0, b"more\n")}

    visit(page, "Files")
    page.get_by_role("button", name="app/").click()
    expect(page.get_by_text("more.txt", exact=True)).to_be_visible()
    expect(page.get_by_text("dos.txt", exact=True)).to_have_count(0)
    first = page.locator("option", has_text="Before the first turn").get_attribute("value")
    page.get_by_label("As of").select_option(first)
    expect(page.get_by_text("dos.txt", exact=True)).to_be_visible()
    expect(page.get_by_text("more.txt", exact=True)).to_have_count(0)
    page.get_by_text("latin1.txt", exact=True).click()
    expect(page.locator(".diff")).to_have_text("café crème")
    page.reload()
    expect(page.get_by_label("As of")).to_have_value(first)
    expect(page.locator(".diff")).to_have_text("café crème")
    page.get_by_label("As of").select_option("")
    expect(page.get_by_text("more.txt", exact=True)).to_be_visible()
    expect(page.locator(".diff")).to_have_text("café crème")
