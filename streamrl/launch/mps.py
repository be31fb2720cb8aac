"""NVIDIA's Multi-Process Service. Without it, trials that share a GPU take turns at it."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamrl.launch import slurm
from streamrl.sweep.node import short_temp

CONTROL = "nvidia-cuda-mps-control"
_PIPES = "CUDA_MPS_PIPE_DIRECTORY"


def is_running() -> bool:
    """Whether CUDA finds a daemon from this process: the site's, the user's or this job's."""
    return os.access(Path(os.environ.get(_PIPES, "/tmp/nvidia-mps"), "control"), os.W_OK)


def can_start() -> bool:
    return os.environ.get("STREAMRL_MPS") != "0" and bool(shutil.which(CONTROL)) and not is_running()


@contextmanager
def daemon() -> Iterator[None]:
    """One for this job's GPUs alone. Processes that are started within the block use it."""
    # Its clients number the GPUs as the daemon sees them, not as the node does.
    devices = ",".join(map(str, range(slurm.gpus_on_node())))
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="srl-mps", dir=short_temp(), ignore_cleanup_errors=True) as temp:
        os.environ |= {_PIPES: temp, "CUDA_MPS_LOG_DIRECTORY": temp}
        control = subprocess.Popen([CONTROL, "-f"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        try:
            deadline = time.monotonic() + 10
            while not is_running() and control.poll() is None and time.monotonic() < deadline:
                time.sleep(0.1)
            if is_running():
                os.environ["CUDA_VISIBLE_DEVICES"] = devices
            yield
        finally:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run([CONTROL], input=b"quit\n", capture_output=True, timeout=3)
            control.kill()
            control.wait()
            os.environ.clear()
            os.environ.update(before)
