"""Real remotes on loopback: https, ssh and Git LFS, and many sessions at once."""

import asyncio
import os
import shlex
import shutil
import ssl
from pathlib import Path

import pytest

from longhaul import Client
from tests.chaos.certificates import Authority
from tests.git_server import git_server
from tests.runtime.repositories.work import WORK, by_user, pushed, refusal, working
from tests.runtime.sandboxes import far
from tests.runtime.sessions import shell

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 3\n"
slow = pytest.mark.slow


def scripted(**env):
    return {"provider": "scripted", "env": env}


def with_submodule(server):
    server.create("lib", {"lib": "one"})
    server.add_submodules("app", lib=("../lib.git", server.git("lib", "rev-parse", "main")))


async def test_https_needs_a_certificate_that_the_session_trusts(client, tmp_path):
    certificate = Authority(tmp_path / "authority").issue("git")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate.cert, certificate.key)
    async with git_server(tmp_path / "server", tls) as server:
        app = {"root": "app", "url": server.create("app", {"README": ""}), "push": WORK}
        with_submodule(server)
        server.tokens.add("given-token")
        wary = await working(client, app, git_token="given-token")
        assert "certificate" in (await refusal(wary)).message
        assert server.offered == []
        agent = scripted(GIT_SSL_CAINFO=str(certificate.ca))
        session = await working(client, app, agent=agent, git_token="given-token")
        assert server.files("app", await pushed(session, "cp lib/lib copy"))["copy"] == "one"


@pytest.fixture
def sshd(tmp_path_factory):
    with far.sshd(tmp_path_factory.mktemp("sshd")) as sshd:
        yield sshd


@slow
@pytest.mark.parametrize("form", ["ssh://agent@127.0.0.1:{port}{path}", "agent@127.0.0.1:{path}"])
async def test_ssh_needs_a_known_host_and_a_key(sshd, client, server, form):
    def agent(known_hosts):
        options = {
            "Port": sshd.options["port"],
            "IdentityAgent": "none",
            "IdentityFile": f'"{sshd.options["identity_file"]}"',
            "UserKnownHostsFile": f'"{known_hosts}"',
        }
        argv = [str(sshd.programs / "ssh"), "-F", os.devnull]
        argv += [f"-o{name}={value}" for name, value in options.items()]
        return scripted(GIT_SSH_COMMAND=shlex.join(argv))

    with_submodule(server)
    url = form.format(port=sshd.options["port"], path=server.path("app"))
    app = {"root": "app", "url": url, "push": WORK}
    stranger = await working(client, app, agent=agent(os.devnull))
    assert "Host key verification failed" in (await refusal(stranger)).message
    session = await working(client, app, agent=agent(sshd.options["known_hosts"]))
    assert server.files("app", await pushed(session, "cp lib/lib copy"))["copy"] == "one"


async def test_a_remote_whose_head_names_no_branch_is_not_taken_for_empty(
    client, server, issued, app
):
    server.git("app", "symbolic-ref", "HEAD", "refs/heads/master")
    session = await working(client, app)
    assert "give a `ref`: it has main" in (await refusal(session)).message
    server.git("app", "symbolic-ref", "HEAD", "refs/heads/main")
    assert await shell(session, "cat README") == "start"


@slow
async def test_a_file_that_the_disk_cannot_hold_fails_the_clone(client, server, issued, app):
    server.commit("app", "main", {"x" * 300: ""})
    assert "xxx" in (await refusal(await working(client, app))).message


async def test_lfs_pointers_are_not_taken_for_files(client, server, issued, app, tmp_path):
    server.commit("app", "main", {".gitattributes": "*.bin filter=lfs\n", "a.bin": POINTER})
    (programs := tmp_path / "bin").mkdir()
    for name in "git", "sh", "cat":
        (programs / name).symlink_to(shutil.which(name))
    env = {"PATH": str(programs), "GIT_CONFIG_NOSYSTEM": "1"}
    session = await working(client, app, agent=scripted(**env))
    assert "It keeps a.bin in Git LFS" in (await refusal(session)).message
    session = await working(client, app, agent=scripted(**env, GIT_LFS_SKIP_SMUDGE="1"))
    assert await shell(session, "cat a.bin") == POINTER.strip()


@slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed.")
async def test_lfs_files_are_fetched_and_uploaded(installation, nats_url, server, tmp_path):
    url = server.path("app").as_uri()
    track = "git lfs install --local; git lfs track '*.bin'; echo one > a.bin; git add -A"
    by_user(tmp_path, f"git clone -q {url} mine; cd mine; {track}; git commit -qm Big; git push")
    await installation.start(allowed_folders=[str(server.root)])
    async with Client(nats_url) as client:
        app = {"root": "app", "url": url, "push": WORK}
        sha = await pushed(await working(client, app), "cat a.bin a.bin > b.bin")
        assert server.files("app", sha)["b.bin"].startswith("version ")
        assert await shell(await working(client, app), "cat b.bin") == "one\none"


@slow
@pytest.mark.timeout(600)
async def test_twenty_sessions_at_once_each_push_their_own_change_to_real_code(
    client, server, issued, tmp_path
):
    source = Path(__file__).parents[3] / "services"
    shutil.copytree(source, tmp_path / "code", ignore=shutil.ignore_patterns("__pycache__"))
    publish = f"git add -A; git commit -qm Code; git push -qf {server.path('app')} HEAD:main"
    by_user(tmp_path / "code", f"git init -q; {publish}")

    async def change(name):
        app = {"root": "app", "url": server.url("app"), "push": {"branch": name}}
        await pushed(await working(client, app), f"echo '# {name}' >> longhaul/__init__.py")

    await asyncio.gather(*map(change, names := [f"change-{each}" for each in range(20)]))
    for name in names:
        patch = server.git("app", "diff", "--unified=0", "main", name).split("\n")
        assert (patch[3], patch[5:]) == ("+++ b/longhaul/__init__.py", [f"+# {name}"])
