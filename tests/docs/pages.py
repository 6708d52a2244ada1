"""Reads the project's Markdown, and compares what a command prints with what a page shows."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]


def tokens(path):
    return MarkdownIt("commonmark").enable("table").parse(path.read_text())


def blocks(page, language):
    fences = (each for each in tokens(ROOT / page) if each.type == "fence")
    return [each.content for each in fences if each.info == language]


def commands(console):
    """Each command of a `console` block, with the output that is shown under it."""
    return [each.partition("\n")[::2] for each in re.split(r"(?m)^\$ ", console)[1:]]


def missing(shown, printed):
    """The first shown line that was not printed in its turn. `…` stands for any text."""
    lines = iter(printed.splitlines())
    for line in shown.splitlines():
        pattern = ".*".join(map(re.escape, line.split("…")))
        if line != "…" and not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None
