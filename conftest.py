import gc

pytest_plugins = ["longhaul.testing", "tests.installation"]

# As `longhaul` does: the services run in this process too.
gc.set_threshold(50_000)
