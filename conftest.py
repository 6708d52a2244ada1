import gc

import uvloop

pytest_plugins = ["longhaul.testing", "tests.installation"]

# As `longhaul` does: the services run in this process too.
gc.set_threshold(50_000)


def pytest_asyncio_loop_factories():
    """The loop that `longhaul` runs on, which raises where asyncio's own forgives."""
    return {"uvloop": uvloop.new_event_loop}
