"""Lets `python -m longhaul` stand for `longhaul`."""

from longhaul.cli import main

main()
