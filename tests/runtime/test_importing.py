import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from longhaul.runtime.system.imports import imported


def test_two_threads_never_import_at_once(monkeypatch, tmp_path):
    meeting, met = threading.Barrier(2), []

    def meet():
        with contextlib.suppress(threading.BrokenBarrierError):
            meeting.wait(0.3)
            met.append(True)

    monkeypatch.setitem(sys.modules, "place", SimpleNamespace(meet=meet))
    monkeypatch.syspath_prepend(tmp_path)
    names = ["slow_one", "slow_two"]
    for name in names:
        (tmp_path / f"{name}.py").write_text("import place; place.meet()")
    with ThreadPoolExecutor(2) as threads:
        assert [each.__name__ for each in threads.map(imported, names)] == names
    assert met == []
