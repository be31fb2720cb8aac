"""Loaded by every process of the fault test's sweep. A file `ORDER.PID` makes that process go wrong."""

import ctypes
import errno
import os
import pathlib
import time

ORDERS = pathlib.Path(os.environ["STREAMRL_ORDERS"])
real_fsync, real_open = os.fsync, pathlib.Path.open
stale_reads = 0


def ordered(name):
    order = ORDERS / f"{name}.{os.getpid()}"
    try:
        with real_open(order) as file:
            order.unlink()
            return file.read() or "1"
    except FileNotFoundError:
        return None


def fsync(descriptor):
    if ordered("sleep"):
        time.sleep(1e6)
    if ordered("hold-the-gil"):
        ctypes.PyDLL(None).sleep(10**6)
    # A slow disk: trials last long enough to be hit, often while they write, and need little training.
    time.sleep(0.05)
    real_fsync(descriptor)


def open_path(path, mode="r", *arguments, **options):
    global stale_reads
    if mode in ("r", "rb") and path.is_relative_to(ORDERS.with_name("run")):
        stale_reads += int(ordered("stale") or 0)
        if stale_reads:
            stale_reads -= 1
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), str(path))
    return real_open(path, mode, *arguments, **options)


os.fsync, pathlib.Path.open = fsync, open_path
