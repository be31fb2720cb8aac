"""Ray on one node of an allocation, with its own ports, temp folder and token."""

import ctypes
import os
import re
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from streamrl.launch import allocation
from streamrl.sweep.allocation import usable_cores, usable_memory
from streamrl.sweep.environment import FEW_HEAPS, ONE_THREAD, QUIET

RAY = (sys.executable, "-P", "-m", "ray.scripts.scripts")
START_SECONDS = 600  # forty Pythons can take minutes to start from a shared file system

_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",  # 0 would keep Ray on loopback
    # No fixed ports: other jobs share the node.
    "DASHBOARD_METRIC_PORT": "0",
    "AUTOSCALER_METRIC_PORT": "0",
    # TERM is blocked (see `spawn`), so `ray job stop` interrupts, and waits for the checkpoints.
    "RAY_JOB_STOP_SIGNAL": "SIGINT",
    "RAY_JOB_STOP_WAIT_TIME_S": "300",
    "RAY_agent_register_timeout_ms": str(START_SECONDS * 1000),
} | dict.fromkeys(
    (
        "RAY_DASHBOARD_STARTUP_TIMEOUT_S",
        "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT",
        "RAY_gcs_server_port_wait_time_s",
        "RAY_raylet_start_wait_time_s",
        "RAY_worker_register_timeout_seconds",
    ),
    str(START_SECONDS),
)
# A user's own values of these would point the job at another cluster, or replace its token.
_FOREIGN = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", "RAY_JOB_HEADERS")
_PR_SET_CHILD_SUBREAPER = 36
_RAYS_OWN = "r"  # Ray opens its temp folder to everyone, so that lies inside the private one


@dataclass(frozen=True)
class Node:
    process: subprocess.Popen
    temp: Path
    log: Path
    environment: dict[str, str]
    dashboard: str

    def address(self) -> str | None:
        """Where workers join, once Ray has started."""
        file = self.temp / _RAYS_OWN / "ray_current_cluster"
        return file.read_text() if file.exists() else None

    def job_output(self, submission_id: str) -> Path:
        return self.temp / _RAYS_OWN / "session_latest" / "logs" / f"job-driver-{submission_id}.log"

    def last_words(self) -> str:
        return self.log.read_text(errors="replace")[-4000:]


def passes_doctor(arguments: Sequence[str]) -> bool:
    """In a process of its own, which gives the GPU's memory back."""
    return spawn([sys.executable, "-P", "-m", "streamrl", "doctor", *arguments]).wait() == 0


def spawn(command: Sequence[str], stdin: int = subprocess.DEVNULL, **options: Any) -> subprocess.Popen:
    """Starts a process that is deaf to TERM, as are all of its own.

    Some sites send TERM to every process of a preempted job, and Ray would die before the trials had saved.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        return subprocess.Popen(command, stdin=stdin, **options)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def ray_node(token: str, peers: Sequence[str], head: str | None = None) -> Iterator[Node]:
    """Starts the head, or a worker that joins `head`. The way out ends all that this process has started."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans stay our descendants
    ip = _own_address(head.rpartition(":")[0] if head else peers[-1])
    with tempfile.TemporaryDirectory(prefix="srl", dir=short_temp(), ignore_cleanup_errors=True) as name:
        temp, port = Path(name), _free_port()
        write_secret(temp / "token", token)
        environment = _environment(temp, [*peers, *map(socket.gethostbyname, peers), ip])
        role = [f"--address={head}"] if head else _head_options(ip, port)
        command = [*RAY, "start", "--block", *role, *_node_options(ip, temp, is_head=not head)]
        log = temp / "start.log"
        with log.open("ab") as output:
            own = environment if head else environment | _stand_in_home(temp)
            process = spawn(command, env=own, stdout=output, stderr=output, start_new_session=True)
        try:
            yield Node(process, temp, log, environment, f"http://{ip}:{port}")
        finally:
            _end_descendants()


def short_temp() -> str:
    """Ray puts sockets, whose paths have a limit, under its temp folder, and doesn't quote its name."""
    usual = tempfile.gettempdir()
    return usual if re.fullmatch(r"[\w/.-]{1,22}", usual, re.ASCII) else "/tmp"


def write_secret(path: Path, secret: str) -> None:
    path.unlink(missing_ok=True)
    with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(secret)


def _environment(temp: Path, hosts: list[str]) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _FOREIGN}
    # Otherwise a site's web proxy would be sent Ray's requests, and the token with them.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    direct = exempt if exempt == "*" else ",".join(filter(None, [exempt, "localhost", "127.0.0.1", *hosts]))
    return {
        **inherited,
        **QUIET,
        **ONE_THREAD,
        **FEW_HEAPS,
        **_SETTINGS,
        "RAY_AUTH_TOKEN_PATH": str(temp / "token"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "no_proxy": direct,
        "NO_PROXY": direct,
    }


def _head_options(ip: str, dashboard_port: int) -> list[str]:
    return [
        "--head",
        "--port=0",
        "--include-dashboard=true",
        f"--dashboard-host={ip}",
        f"--dashboard-port={dashboard_port}",
    ]


def _node_options(ip: str, temp: Path, is_head: bool) -> list[str]:
    overhead = allocation.HEAD_BYTES if is_head else allocation.WORKER_BYTES
    return [
        f"--node-ip-address={ip}",
        f"--node-name={socket.gethostname()}",
        f"--temp-dir={temp / _RAYS_OWN}",
        f"--num-cpus={usable_cores()}",
        f"--num-gpus={allocation.slurm_gpus()}",
        f"--memory={max(usable_memory() - overhead, 0)}",
        f"--object-store-memory={allocation.OBJECT_STORE_BYTES}",
        "--dashboard-agent-listen-port=0",
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]


def _stand_in_home(temp: Path) -> dict[str, str]:
    """Ray's dashboard probes cloud metadata servers unless its home holds this file."""
    (temp / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(temp),
        "PYTHONUSERBASE": site.getuserbase(),
        "STREAMRL_HOME": str(Path.home()),
        "RAY_START_HOOK": f"{__name__}.adjust_head",
    }


def adjust_head(ray_parameters: Any, is_head: bool) -> None:
    """Called by `ray start`, for what it has no options."""
    ray_parameters.ray_client_server_port = None  # unused, and its port is fixed
    # Drivers and trials keep the real home, with its W&B login and caches.
    ray_parameters.env_vars = {"HOME": os.environ["STREAMRL_HOME"]}


def _own_address(peer: str) -> str:
    """This node's address on the way to `peer`. Its host name may resolve to loopback. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 1))
        return probe.getsockname()[0]


def _free_port() -> int:
    with socket.create_server(("", 0)) as server:
        return server.getsockname()[1]


def _end_descendants() -> None:
    for _ in range(5):  # one may fork while the others are killed
        processes = psutil.Process().children(recursive=True)
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=2)
