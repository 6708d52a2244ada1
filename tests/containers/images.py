"""Builds longhaul's two images, and chooses the images that they and Compose start from.

A published image is used if the engine has it, or may pull it. Otherwise one that is made from
Debian's and conda-forge's packages stands in for it. No registry is asked unless pulling is.
"""

import asyncio
import functools
import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from longhaul.stack import StackError, downloads
from tests.containers.engine import ROOT, Unavailable

RECIPES = Path(__file__).with_name("stand_ins")
BASES = ("PYTHON_IMAGE", "NODE_IMAGE", "KUBECTL_IMAGE")
# By its variable, each image that the Dockerfiles and the Compose file name.
PUBLISHED = {
    variable: image
    for file in ("infra/Dockerfile", "infra/compose/collector.Dockerfile", "docker-compose.yml")
    for variable, image in re.findall(r"(\w+_IMAGE)(?:=|:-)([^\s}]+)", (ROOT / file).read_text())
}


class Images:
    def __init__(self, engine, pull=False):
        self._engine, self._pull = engine, pull
        # By its variable, what was chosen so far.
        self.chosen = {}

    def choose(self, variable):
        """The image for a variable such as NATS_IMAGE, or None if nothing can stand in for it."""
        if variable not in self.chosen:
            self.chosen[variable] = self._published(variable) or self._stand_in(variable)
        return self.chosen[variable]

    def build(self, target, source=ROOT, version="test"):
        """The target `services` or `worker` of infra/Dockerfile. Gives the image's name."""
        arguments = {variable: self.choose(variable) for variable in BASES}
        if commit := os.environ.get("LONGHAUL_BUILD_COMMIT"):
            arguments["LONGHAUL_BUILD_COMMIT"] = commit
        tag = f"localhost/longhaul-{target}:{version}"
        flags = f"--file={ROOT}/infra/Dockerfile", f"--target={target}"
        self._engine.build(tag, source, *flags, **arguments)
        return tag

    def account(self):
        """A line for each image, which says what was used."""
        for variable, image in self.chosen.items():
            if image == PUBLISHED[variable]:
                used = "the published image"
            elif image:
                used = f"a stand-in, with {_recipe(variable).read_text().splitlines()[0][2:]}"
            else:
                used = "left out, with no stand-in"
            yield f"{PUBLISHED[variable].partition('@')[0]}: {used}"

    def _published(self, variable):
        image = PUBLISHED[variable]
        if self._pull:
            self._engine.pull(image)
        return image if self._engine.has(image) else None

    def _stand_in(self, variable):
        """A recipe is a folder with a Dockerfile. Its `# conda-forge:` line fills `conda/`."""
        if not (recipe := _recipe(variable)).exists():
            return None
        files = sorted(recipe.parent.iterdir())
        tag = _tag(recipe.parent.name, self._debian, *(each.read_text() for each in files))
        if not self._engine.has(tag):
            with tempfile.TemporaryDirectory() as folder:
                context = shutil.copytree(recipe.parent, Path(folder, "context"))
                for spec, prefix in re.findall(
                    r"^# conda-forge: (.*) for (/\S+)$", recipe.read_text(), re.M
                ):
                    asyncio.run(_install(spec, Path(folder, "conda"), Path(prefix)))
                    Path(folder, "conda").rename(context / "conda")
                self._engine.build(tag, context, DEBIAN=self._debian)
        return tag

    @functools.cached_property
    def _debian(self):
        """The base of every stand-in."""
        if not shutil.which("mmdebstrap"):
            raise Unavailable(
                "The engine lacks the published images, and mmdebstrap is needed to make "
                "stand-ins for them. Install it, or pull them with PULL=1."
            )
        files = _package_settings()
        flags = ["--variant=apt", "--include=busybox"]
        flags += [
            f"--dpkgopt=path-exclude=/usr/share/{each}/*" for each in ("doc", "man", "locale")
        ]
        flags += ["--dpkgopt=force-unsafe-io"]
        tag = _tag("debian", *flags, *files.values())
        if not self._engine.has(tag):
            with tempfile.TemporaryDirectory() as folder:
                for number, (path, text) in enumerate(files.items()):
                    (file := Path(folder, str(number))).write_text(text)
                    flags += [f'--setup-hook=mkdir -p "$1{Path(path).parent}"']
                    flags += [f"--setup-hook=upload {file} {path}"]
                archive = Path(folder, "debian.tar")
                # The host's mirror, if it is Debian, and otherwise mmdebstrap's own choice.
                mirrors = _said("apt-get", "indextargets", "--format=$(REPO_URI)", "Label: Debian")
                command = ["mmdebstrap", *flags, "bookworm", archive, *mirrors.split()[:1]]
                subprocess.run(command, check=True)
                path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
                self._engine.run("import", f"--change={path}", archive, tag)
        return tag


def _recipe(variable):
    return RECIPES / variable.removesuffix("_IMAGE").lower() / "Dockerfile"


def _tag(name, *recipe):
    digest = hashlib.sha256("\0".join(recipe).encode()).hexdigest()
    return f"localhost/longhaul-stand-in-{name}:{digest[:12]}"


async def _install(spec, folder, prefix):
    try:
        await downloads.install_conda(spec, await downloads.solve_conda(spec), folder, prefix)
    except StackError as error:
        raise Unavailable(f"{spec} cannot be fetched. {error}") from error


def _package_settings():
    """By their paths, the files with which apt, pip and npm reach what the host's do."""
    authorities = "/etc/ssl/host.pem"
    apt = re.findall(r"^Acquire::(?:Check-|https?::Proxy).*\n", _said("apt-config", "dump"), re.M)
    pip, npm = ["[global]", f"cert={authorities}"], [f"cafile={authorities}"]
    index = _said(sys.executable, "-m", "pip", "config", "get", "global.index-url")
    if index := os.environ.get("PIP_INDEX_URL", index):
        pip.append(f"index-url={index}")
    if registry := _said("npm", "config", "get", "registry"):
        npm.append(f"registry={registry}")
    return {
        authorities: Path(ssl.get_default_verify_paths().cafile).read_text(),
        "/etc/apt/apt.conf.d/50host": "".join(apt),
        "/etc/pip.conf": "\n".join([*pip, ""]),
        "/usr/local/etc/npmrc": "\n".join([*npm, ""]),
    }


def _said(*command):
    """What a program prints, or nothing where it is not installed."""
    if not shutil.which(command[0]):
        return ""
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()
