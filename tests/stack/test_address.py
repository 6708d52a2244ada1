"""How other processes learn of a running stack."""

import stat
import threading
from concurrent.futures import ThreadPoolExecutor

from longhaul.stack.address import Address, AddressFile, running_stack


def address(control):
    return Address("nats://broker", "postgresql://database", {"control": control})


def test_the_address_is_current_until_it_is_removed(tmp_path):
    file = AddressFile(tmp_path)
    assert running_stack(tmp_path) is None
    for pid in (1, 2):
        file.write(address(pid))
        assert running_stack(tmp_path) == address(pid)
    assert stat.S_IMODE((tmp_path / "stack.json").stat().st_mode) == 0o600
    file.remove()
    assert list(tmp_path.iterdir()) == []


def test_a_file_that_no_process_holds_is_not_a_running_stack(tmp_path):
    (tmp_path / "stack.json").write_text('{"nats_url": "", "postgres_url": "", "pids": {}}')
    assert running_stack(tmp_path) is None


def test_asking_and_writing_never_disturb_each_other(tmp_path):
    file, done = AddressFile(tmp_path), threading.Event()
    file.write(address(0))

    def ask():
        while not done.is_set():
            assert running_stack(tmp_path) is not None

    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(ask)
        try:
            for pid in range(300):
                file.write(address(pid))
        finally:
            done.set()
        asking.result()
    file.remove()
