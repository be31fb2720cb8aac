import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from streamrl import BadInput
from streamrl.records import lock
from streamrl.records.lock import Busy, TrialLock, held


def test_a_killed_process_holds_no_lock(tmp_path):
    script = "import pathlib, sys; from streamrl.records.lock import TrialLock; "
    script += "lock = TrialLock(pathlib.Path(sys.argv[1]), 'a'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        assert held(tmp_path, None) == {"a"}
        with pytest.raises(Busy):
            TrialLock(tmp_path, "a")
        TrialLock(tmp_path, "b").release()
        holder.kill()
    assert held(tmp_path, None) == set()
    TrialLock(tmp_path, "a").release()
    assert list(tmp_path.iterdir()) == []


def test_another_node_is_judged_by_its_heartbeat(tmp_path, monkeypatch):
    theirs = TrialLock(tmp_path, "a")
    monkeypatch.setattr(lock, "_node", lambda: "elsewhere")
    with pytest.raises(Busy):
        TrialLock(tmp_path, "a")

    silent_since = time.time() - lock.LEASE_SECONDS - 1
    os.utime(next(tmp_path.iterdir()), (silent_since, silent_since))
    ours = TrialLock(tmp_path, "a")
    with pytest.raises(Busy, match="taken over"):
        theirs.check()
    theirs.release()
    ours.check()
    ours.release()


def test_the_heartbeat_goes_on_while_the_holder_is_busy(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.01)
    holder = TrialLock(tmp_path, "a")
    monkeypatch.setattr(lock, "_node", lambda: "elsewhere")
    os.utime(next(tmp_path.iterdir()), (0, 0))
    deadline = time.monotonic() + 30
    while not held(tmp_path, "a"):
        assert time.monotonic() < deadline
    holder.release()


def test_contenders_never_hold_it_together(tmp_path):
    holders, seen = [], []

    def contend(name):
        for _ in range(10):
            with suppress(Busy):
                mine = TrialLock(tmp_path, "a")
                holders.append(name)
                time.sleep(0.002)
                seen.append(len(holders))
                holders.remove(name)
                mine.release()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(contend, range(6)))
    assert set(seen) == {1}


def test_a_file_system_without_locks_gives_a_message_and_breaks_no_reader(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(lock.fcntl, "flock", refuse)
    with pytest.raises(BadInput, match="refuses file locks"):
        TrialLock(tmp_path, "a")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / f"a.{lock._node()}.0").touch()
    assert held(tmp_path, None) == set()
