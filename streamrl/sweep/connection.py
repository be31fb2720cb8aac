"""Starting a private Ray on loopback, or joining a cluster when told to."""

import logging
import os
import secrets
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from streamrl.errors import BadInput
from streamrl.sweep.allocation import usable_cores, usable_memory
from streamrl.sweep.environment import FEW_HEAPS, LOOPBACK, ONE_THREAD, OWN_SIGNALS, QUIET
from streamrl.sweep.resources import Resources
from streamrl.trial.signals import STOP_SIGNALS

_OBJECT_STORE_BYTES = 80 << 20  # Ray's least; trials pass it nothing
_RAY_OWN_BYTES = 1 << 30  # for the driver and Ray's daemons


@contextmanager
def connected(address: str | None = None) -> Iterator[Path]:
    """Ray is up within the block, which gets a private temporary folder. Enter it before importing Ray."""
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # inside `ray job submit`
        address = "auto"
    with ExitStack() as stack:
        # Not under TMPDIR: Ray's sockets need a short path, on a local disk.
        scratch = tempfile.TemporaryDirectory(prefix="srl-", dir="/tmp", ignore_cleanup_errors=True)
        temp = Path(stack.enter_context(scratch))
        variables = QUIET | ONE_THREAD | FEW_HEAPS | OWN_SIGNALS
        if address is None:
            variables |= LOOPBACK | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        stack.enter_context(mock.patch.dict(os.environ, variables))
        import ray

        if address is None:
            stack.enter_context(_reaped(temp))
        stack.callback(ray.shutdown)
        with _shielded():
            if address is None:
                _start_private(temp)
            else:
                _join(address)
        yield temp


def live_nodes() -> list[Resources]:
    import ray

    return [Resources.from_ray(node["Resources"]) for node in ray.nodes() if node["Alive"]]


def _start_private(temp: Path) -> None:
    import ray
    from ray._private.node import Node

    # Without a dashboard, Ray's API server only gathers usage statistics, and probes cloud metadata
    # addresses even when they are off. No option leaves it out, nor the two monitors that go unused.
    unused = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with mock.patch.multiple(Node, **unused):
        ray.init(
            "local",
            num_cpus=usable_cores(),
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            logging_level=logging.ERROR,
            _memory=max(usable_memory() - _RAY_OWN_BYTES, usable_memory() // 2),
            _temp_dir=str(temp / "ray"),  # which Ray opens to everyone
            # Tune's workers have an environment of their own, so those started ahead would never be used.
            _system_config={"prestart_worker_first_driver": False, "enable_worker_prestart": False},
        )


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise BadInput(f"can't join the Ray cluster at {address}: {error}") from error


@contextmanager
def _reaped(temp: Path) -> Iterator[None]:
    """Ray's daemons join the process group of a shell that ends them, and `temp`, once this process is gone.

    After a SIGKILL, Ray's agents would otherwise spend a minute trying to report it.
    """
    script = 'trap "" HUP INT TERM USR1; read _; rm -rf -- "$0"; kill -s KILL 0'
    quiet: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(
        ["/bin/sh", "-c", script, temp], stdin=subprocess.PIPE, process_group=0, **quiet
    ) as shell:
        start = partial(subprocess.Popen, process_group=shell.pid)
        with mock.patch("ray._private.services.ConsolePopen", start):
            yield


@contextmanager
def _shielded() -> Iterator[None]:
    """Ray's daemons inherit blocked stop signals, so one sent to every process of a job spares them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with mock.patch("ray._private.utils.set_sigterm_handler"):  # Ray's would exit with nothing saved
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
