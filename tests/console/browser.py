"""Starts the machine's own Chromium, with no calls to the outside."""

import shutil

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser")


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=QUIET)
