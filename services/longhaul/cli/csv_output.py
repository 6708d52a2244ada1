"""Prints CSV whose cells stay text, in a spreadsheet and in a terminal."""

import csv
import sys
import unicodedata
from collections.abc import Iterable

from longhaul.cli.terminal import visible, visible_json

_FORMULA_SIGNS = ("=", "+", "-", "@", "\N{MINUS SIGN}")


def print_row(values: Iterable[object]) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(_cell, values))


def _cell(value: object) -> object:
    if isinstance(value, dict):
        return visible_json(value)
    if not isinstance(value, str):
        return value
    text = visible(value)
    # Spreadsheets skip blanks, and some take a full-width sign for the plain one.
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if first.startswith(_FORMULA_SIGNS) or text.startswith("\t") else text
