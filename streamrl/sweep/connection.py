"""A driver's connection to Ray: to a private one on loopback, or to a cluster when told to."""

import logging
import os
import secrets
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.sweep.environment import DRIVER, FEW_HEAPS, LOOPBACK, ONE_THREAD, QUIET
from streamrl.sweep.node import START_SECONDS, Node, deaf_to, ray_node
from streamrl.sweep.resources import Resources

NODE_LABEL = "ray.io/node-id"


@contextmanager
def connected(address: str | None = None) -> Iterator[Path]:
    """Ray is up within the block, which gets a private temporary folder. Enter it before importing Ray."""
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:  # inside `ray job submit`
        address = "auto"
    with ExitStack() as stack:
        stack.enter_context(_variables(QUIET | ONE_THREAD | FEW_HEAPS | DRIVER))
        if address is None:
            token = secrets.token_hex(32)
            node = stack.enter_context(ray_node(token))
            exempt = {name: node.environment[name] for name in ("no_proxy", "NO_PROXY")}
            login = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
            stack.enter_context(_variables(LOOPBACK | exempt | login))
            temp = node.temp
        else:
            scratch = tempfile.TemporaryDirectory(prefix="srl-", ignore_cleanup_errors=True)
            temp = Path(stack.enter_context(scratch))
        import ray

        stack.callback(ray.shutdown)
        _join(_started(node) if address is None else address)
        yield temp


def live_nodes() -> dict[str, Resources]:
    """By Ray's id for each."""
    import ray

    return {node["NodeID"]: Resources.from_ray(node["Resources"]) for node in ray.nodes() if node["Alive"]}


def _started(node: Node) -> str:
    deadline = time.monotonic() + START_SECONDS
    while not (address := node.address()):
        if node.process.poll() is not None or time.monotonic() > deadline:
            reason = node.last_words().strip().rpartition("\n")[2] or "it gave no reason"
            raise ConnectionError(f"Ray didn't start: {reason}")
        time.sleep(0.05)
    return address


def _join(address: str) -> None:
    import ray

    on_term = signal.getsignal(signal.SIGTERM)
    with deaf_to([signal.SIGTERM]):
        try:
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise BadInput(f"can't join the Ray cluster at {address}: {error}") from error
        finally:
            if signal.getsignal(signal.SIGTERM) != on_term:  # Ray's would exit with nothing saved
                signal.signal(signal.SIGTERM, on_term)


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            os.environ.pop(name, None)
        os.environ.update(before)
