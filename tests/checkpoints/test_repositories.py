"""Repositories in a workspace: what they hold survives, and what they configure has no effect."""

import random
import shutil

import pytest

from longhaul.checkpoints import Limits
from tests.checkpoints.desk import contents, names, write


async def test_commits_branches_the_stash_staged_changes_and_a_rebase_survive(desk):
    desk.write({"file": "start\n"})
    desk.commit()
    await desk.save()
    desk.git("branch", "topic")
    desk.write({"file": "stashed\n"})
    desk.git("stash")
    for branch in ("main", "topic"):
        desk.git("switch", branch)
        desk.write({"file": f"{branch}\n"})
        desk.commit()
    desk.git("rebase", "main", check=False)
    desk.write({"file": "resolved\n"})
    desk.git("add", "file")
    before = contents(desk.workspace, times=False)
    desk.write({".git/index.lock": ""})

    other = await desk.moved()

    assert contents(other.workspace, times=False) == before
    (desk.workspace / ".git/index.lock").unlink()
    assert contents(desk.workspace, times=False) == before
    other.git("rebase", "--continue")
    assert other.git("show", "topic:file", "topic^:file", "stash:file") == (
        "resolved\nmain\nstashed\n"
    )
    other.git("fsck", "--strict")


async def test_nested_repositories_and_submodules_keep_their_files_and_own_rules(desk):
    desk.write({".gitignore": "*.txt\n", "lib/.gitignore": "*.o\n", "lib/a.txt": "", "lib/b.o": ""})
    desk.git("init", "-q", at="lib")
    desk.git("add", "-f", "b.o", at="lib")
    desk.commit("lib")
    desk.git("init", "-qb", "main")
    desk.git("-c", "protocol.file.allow=always", "submodule", "add", "./lib", "sub")
    desk.write({"sub/new.txt": "", "sub/c.o": "", "Cargo.lock": ""})

    other = await desk.moved()

    assert other.files() == desk.files()
    assert names(await desk.checked_out()) == desk.files() - {"sub/c.o"}
    assert other.git("status", "--short", at="sub") == "?? new.txt\n"


@pytest.mark.parametrize(
    ("init", "index"),
    [
        ("--object-format=sha1", "--index-version=2"),
        ("--object-format=sha1", "--index-version=4"),
        ("--object-format=sha1", "--split-index"),
        ("--object-format=sha256", "--index-version=2"),
    ],
)
async def test_ignored_files_are_sealed_unless_tracked(desk, init, index):
    tracked = ["a" * 200 + ".log", "build/deep/kept", "later.log"]
    desk.write(dict.fromkeys([*tracked, "run.log", "build/deep/out", "build/x/out", "mine"], ""))
    desk.git("init", init)
    desk.write({".gitignore": "*.log\nbuild/\n", ".git/info/exclude": "mine\n"})
    desk.git("add", "-f", *tracked[:2])
    desk.git("update-index", index)
    await desk.save()
    desk.git("add", "-f", "--intent-to-add", tracked[2])
    out = await desk.checked_out()
    assert names(out) == {".gitignore", *tracked}
    assert not (out / "build/x").exists()
    assert contents((await desk.moved()).workspace) == contents(desk.workspace)


@pytest.mark.parametrize("rules", [".gitignore", "app/.gitignore", ".git/info/exclude"])
async def test_a_file_is_sealed_from_when_it_is_ignored_until_it_no_longer_is(desk, rules):
    desk.write({"app/deep/.env": "x", "app/deep/cache/a": "y"})
    desk.git("init")
    for patterns, shown in ("", 2), (".env\ncache\n", 0), (".env\n", 1), ("", 2):
        desk.write({rules: patterns})
        assert len(names(await desk.checked_out()) - {rules}) == shown


async def test_a_folder_of_the_users_leaves_out_what_it_or_the_repository_above_ignores(desk):
    desk.write({".env": "x", "cache/a": "y", "run.log": "", "main.py": "", ".gitignore": "cache"})
    desk.git("init", at="..")
    write(desk.root, {".gitignore": ".env\n"})
    desk.options = {"limits": Limits(1000, 10)}
    assert (await desk.moved()).files() == {".gitignore", "main.py", "run.log"}
    write(desk.root, {".gitignore": "*.log\n"})
    assert (await desk.moved()).files() == {".gitignore", "main.py", ".env"}


async def test_configured_patterns_are_in_clear_although_ignored(desk):
    kept = [".env", "app/.env", "dist/a.log", "dist/b/c", "build/report/index"]
    desk.write(dict.fromkeys([*kept, "run.log", "build/out"], ""))
    desk.write({".gitignore": ".env\n*.log\ndist/\nbuild/\n"})
    desk.options = {"keep_ignored": [".env", "/dist/", "build/report"]}
    assert names(await desk.checked_out()) == {".gitignore", *kept}


async def test_ignore_rules_mean_what_they_mean_to_git(desk):
    chance = random.Random(0)
    leaves = ["a", "b", "ab", "a.o", "#a", "!a", "a ", "[a]", "1", "*", "-"]
    segments = r"a b * ** ? a* *b *.o [ab] [!a] [a-b]* [[:digit:]] \#a \!a \* \[a] []-] [b-a]"
    segments = [*segments.split(), "a\\ ", "a ", "#a", "***"]

    def pattern():
        middle = "/".join(chance.choices(segments, k=chance.choice([1, 1, 2, 3])))
        return chance.choice(["", "", "!", "/", "!/"]) + middle + chance.choice(["", "", "/", "\r"])

    for case in range(60):
        for folder in ("", "a/", "b/", "a/a/", "a/b/", "ab/"):
            files = [n for n in leaves if n not in ("a", "b", "ab")] if len(folder) < 3 else leaves
            desk.write({f"{case}/{folder}{name}": "" for name in chance.sample(files, 4)})
        for folder in ("", "a/"):
            rules = "\n".join(pattern() for _ in range(4))
            desk.write({f"{case}/{folder}.gitignore": rules})
    desk.git("init", "--template=")
    expected = set(desk.git("ls-files", "-z", "--others", "--exclude-standard").split("\0")[:-1])
    assert 300 < len(expected) < len(desk.files()) - 300
    assert names(await desk.checked_out()) == expected


async def test_a_pattern_that_would_backtrack_for_ever_is_harmless(desk):
    desk.write({".gitignore": "*a" * 40 + "*b\n", "a" * 200: ""})
    assert (await desk.moved()).files() == desk.files()


async def test_no_configuration_runs_a_program_or_alters_bytes(desk, tmp_path, monkeypatch):
    desk.write({"crlf.txt": b"one\r\n$Id$\r\n"})
    desk.commit()
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\n: > {tmp_path}/sprung\ncat\n")
    trap.chmod(0o755)
    config = (
        f'[core]\nautocrlf = input\nfsmonitor = {trap}\n[filter "x"]\nclean = {trap}\n'
        f'smudge = {trap}\n[diff]\nexternal = {trap}\nnoprefix = true\n[diff "x"]\n'
        f"textconv = {trap}\n"
    )
    attributes = "* text eol=lf ident filter=x diff=x\n"
    desk.write({".git/config": config, ".gitattributes": attributes})
    shutil.copy(trap, desk.workspace / ".git/hooks/post-index-change")
    write(tmp_path, {"user/.gitconfig": config, "user/.config/git/attributes": "* -diff\n"})
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.setenv("GIT_OBJECT_DIRECTORY", str(tmp_path / "absent"))

    manifest = await desk.save()

    assert contents(await desk.checked_out()) == contents(desk.workspace)
    assert b"+one\r\n+$Id$\r\n" in await desk.patch(None, manifest)
    assert not (tmp_path / "sprung").exists()
    desk.git("status")
    assert (tmp_path / "sprung").exists()


async def test_a_git_file_that_names_a_repository_elsewhere_brings_none_of_its_rules(
    desk, tmp_path
):
    (tmp_path / "other" / "info").mkdir(parents=True)
    (tmp_path / "other" / "info" / "exclude").write_text("guess\n")
    desk.write({"app/.git": f"gitdir: {tmp_path}/other\n", "app/guess": "in clear"})
    assert (await desk.checked_out() / "app" / "guess").read_text() == "in clear"
