"""Every link in the Markdown, and every page that another file names, leads somewhere."""

import re
import subprocess
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from tests.docs.pages import ROOT, tokens

# Their paths are a made-up project's.
MADE_UP = ("tests/core/policy/", "tests/fuzz/", "tests/docs/test_links.py")


@cache
def files():
    argv = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(argv, cwd=ROOT, text=True).split("\0")
    return [name for name in names if (ROOT / name).is_file()]


def pages():
    return [ROOT / name for name in files() if name.endswith(".md")]


@cache
def anchors(page):
    """As GitHub names headings."""
    found, seen = set(), Counter()
    for opening, inline in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(each.content for each in inline.children)
            name = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            found.add(f"{name}-{seen[name]}" if seen[name] else name)
            seen[name] += 1
    return found


@cache
def links(page):
    found = []
    for block in tokens(page):
        for each in [block, *(block.children or ())]:
            found += [each.attrs[name] for name in ("href", "src") if name in each.attrs]
            if each.type.startswith("html"):
                found += re.findall(r'(?:href|src)="([^"]*)"', each.content)
    return [each for each in found if not urlsplit(each).scheme]


def target(page, link):
    path = unquote(urlsplit(link).path)
    return (page.parent / path).resolve() if path else page


def resolves(page, link):
    path, anchor = target(page, link), urlsplit(link).fragment
    return path.exists() and (not anchor or anchor in anchors(path))


def test_a_broken_link_is_told_from_a_sound_one(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `run`'s end\n# A\n# A\n```\n# code\n[no link](x)\n```\n"
        '[a](#the-runs-end) [b](page.md#a-1) [c](#code) ![d](d.png) <img src="e.png">\n\n'
        "| f |\n|---|\n| [g](gone.md) |\n"
    )
    broken = [each for each in links(page) if not resolves(page, each)]
    assert broken == ["#code", "d.png", "e.png", "gone.md"]


def test_every_link_and_anchor_resolves():
    every = [(page, link) for page in pages() for link in links(page)]
    assert every
    assert [each for each in every if not resolves(*each)] == []


def test_every_page_is_in_the_readme_or_the_references_index():
    indexes = ROOT / "README.md", ROOT / "docs/reference/README.md"
    listed = {target(index, link) for index in indexes for link in links(index)}
    assert {each for each in pages() if each.is_relative_to(ROOT / "docs")} - listed == set()


def test_every_page_that_a_file_names_exists():
    named = [
        (name, path)
        for name in files()
        if not name.startswith(MADE_UP)
        for path in re.findall(
            r"(?<![\w/.-])docs/[\w/-]+\.(?:md|png)(?:#[\w-]+)?",
            (ROOT / name).read_text(errors="replace"),
        )
    ]
    assert named
    assert [each for each in named if not resolves(ROOT / "README.md", each[1])] == []


def test_every_path_that_a_page_quotes_exists():
    quoted = [
        (page.name, path)
        for page in pages()
        for path in re.findall(
            r"`((?:contracts|examples|infra|services|tests|web)/[a-z0-9_./-]+)`", page.read_text()
        )
    ]
    assert quoted
    assert [each for each in quoted if not (ROOT / each[1]).exists()] == []


def test_the_layout_names_every_package():
    page = (ROOT / "docs/architecture.md").read_text()
    rows = page.partition("## Packages")[2].partition("\n## ")[0].splitlines()
    named = {name for row in rows for name in re.findall(r"(\w+)`", " ".join(row.split("|")[1:2]))}
    inits = (ROOT.glob(f"services/longhaul/{each}*/__init__.py") for each in ("", "runtime/"))
    assert named == {each.parent.name for found in inits for each in found}
