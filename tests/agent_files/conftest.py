import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, which is empty."""
    (tmp_path / "bot").mkdir()
    monkeypatch.chdir(tmp_path / "bot")
    return tmp_path / "bot"
