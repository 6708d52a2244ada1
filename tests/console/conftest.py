import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.browser import chromium, launch
from tests.e2e.machine import WAIT_SECONDS, Machine

SETTINGS = {
    "LONGHAUL_LEASE_SECONDS": "2",
    "LONGHAUL_GATEWAY__TRACE_URL": "https://traces.example/{traceId}",
}


@pytest.fixture(scope="module")
def browser():
    if not chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("chromium is not on the PATH")
    expect.set_options(timeout=1000 * WAIT_SECONDS / 2)
    with sync_playwright() as playwright, launch(playwright) as browser:
        yield browser


@pytest.fixture(scope="module")
def host(browser, tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("console")) as host:
        address = host.up("--scripted-model", "--workers", 2, env=SETTINGS).address
        host.url, host.token = address["httpUrl"], address["token"]
        yield host


@pytest.fixture
def page(browser, host):
    """Signed in. A script error, a dialog, a breach of the policy or a request elsewhere fails."""
    faults = []
    with browser.new_context(base_url=host.url, reduced_motion="reduce") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        page.on("request", lambda asked: host.url in asked.url or faults.append(asked))
        page.expose_function("breached", lambda directive: faults.append(directive))
        page.add_init_script(
            "addEventListener('securitypolicyviolation', (e) => breached(e.violatedDirective))"
        )
        page.goto(f"/#token={host.token}")
        yield page
    assert faults == []
