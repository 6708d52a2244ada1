pytest_plugins = ["longhaul.testing", "tests.installation"]
