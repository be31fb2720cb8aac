"""The one way to start Ray: `ray start` on this machine, with its own ports, temp folder and token."""

import json
import os
import re
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from streamrl.sweep import allocation
from streamrl.sweep.environment import FEW_HEAPS, LOOPBACK, ONE_THREAD, QUIET, REAL_HOME, SAME_HASHES
from streamrl.trial.signals import STOP_SIGNALS

RAY = (sys.executable, "-P", "-m", "ray.scripts.scripts")
START_SECONDS = 600  # forty Pythons can take minutes to start from a shared file system

_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_START_HOOK": "streamrl.sweep.ray_patches.before_start",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1",  # a trial with no share of a GPU sees none
    # No fixed ports: other jobs share the node.
    "DASHBOARD_METRIC_PORT": "0",
    "AUTOSCALER_METRIC_PORT": "0",
    # TERM is blocked (see `deaf_to`), so `ray job stop` interrupts, and waits for the checkpoints.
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
# A user's own values of these would point at another cluster, or replace the token.
_FOREIGN = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", "RAY_JOB_HEADERS")
# Left to choose these, Ray's agents get 15 s to start, which a busy node or a slow file system overruns.
_AGENT_PORTS = ("dashboard-agent-grpc", "runtime-env-agent", "metrics-export")
_RAYS_OWN = "r"  # Ray opens its temp folder to everyone, so that lies inside the private one


@dataclass(frozen=True)
class Node:
    process: subprocess.Popen[bytes]
    temp: Path
    log: Path
    environment: dict[str, str]
    dashboard: str  # empty where there is none
    job_agent: str  # the address that answers once jobs can be submitted

    def address(self) -> str | None:
        """Where drivers and other nodes join, once Ray has started."""
        file = self.temp / _RAYS_OWN / "ray_current_cluster"
        return (file.read_text() or None) if file.exists() else None

    def job_output(self, submission_id: str) -> Path:
        return self.temp / _RAYS_OWN / "session_latest" / "logs" / f"job-driver-{submission_id}.log"

    def last_words(self) -> str:
        return self.log.read_text(errors="replace")[-4000:]


@contextmanager
def ray_node(token: str, peers: Sequence[str] = (), head: str | None = None) -> Iterator[Node]:
    """Starts a head that `peers` can join, or a node that joins `head`. Leaving ends all that it started.

    With no peers it is private: on loopback, with no dashboard.
    """
    ip = _own_address(head.rpartition(":")[0] if head else peers[-1]) if peers else "127.0.0.1"
    with (
        tempfile.TemporaryDirectory(prefix="srl-", dir=short_temp(), ignore_cleanup_errors=True) as name,
        _doomed_group(Path(name)) as group,
        ExitStack() as ports,
    ):
        temp, dashboard = Path(name), ""
        write_secret(temp / "token", token)
        environment = _environment(temp, [*peers, *map(socket.gethostbyname, peers), ip])
        environment |= dict.fromkeys(LOOPBACK, "1") if peers else LOOPBACK
        own = environment
        if not peers:
            role = _private_options()
        elif head:
            role = [f"--address={head}", *_slurm_options(allocation.WORKER_BYTES)]
        else:
            port = _reserved_port(ports)
            role = [*_head_options(ip, port), *_slurm_options(allocation.HEAD_BYTES)]
            dashboard, own = f"http://{ip}:{port}", environment | _stand_in_home(temp)
        log, agent_port = temp / "start.log", _reserved_port(ports)
        role.append(f"--dashboard-agent-listen-port={agent_port}")
        # On a cluster, drivers are among Ray's children, and must hear the other stop signals.
        with log.open("ab") as output, deaf_to([signal.SIGTERM] if peers else STOP_SIGNALS):
            process = subprocess.Popen(
                [*RAY, "start", "--block", *role, *_node_options(ip, temp, ports)],
                env=own,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=group,
            )
        try:
            yield Node(process, temp, log, environment, dashboard, f"{ip}:{agent_port}")
        finally:
            _end(process)


@contextmanager
def deaf_to(signals: Iterable[int]) -> Iterator[None]:
    """Processes that are started within the block never hear these, nor do their own.

    Some sites signal every process of a preempted job, and Ray would die before the trials had saved.
    """
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def short_temp() -> str:
    """Ray puts sockets, whose paths have a limit, under its temp folder, and doesn't quote its name."""
    usual = tempfile.gettempdir()
    return usual if re.fullmatch(r"[\w/.-]{1,21}", usual, re.ASCII) else "/tmp"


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
        **SAME_HASHES,
        **_SETTINGS,
        "RAY_AUTH_TOKEN_PATH": str(temp / "token"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
        "TMPDIR": str(temp),  # so that what trials and W&B leave behind goes with it
        "no_proxy": direct,
        "NO_PROXY": direct,
    }


def _private_options() -> list[str]:
    memory = allocation.usable_memory()
    # Tune's workers have an environment of their own, so those started ahead would never be used.
    no_prestart = {"prestart_worker_first_driver": False, "enable_worker_prestart": False}
    return [
        "--head",
        "--port=0",
        "--include-dashboard=false",
        "--no-monitor",
        "--include-log-monitor=false",
        f"--memory={max(memory - allocation.WORKER_BYTES, memory // 2)}",
        f"--system-config={json.dumps(no_prestart)}",
    ]


def _head_options(ip: str, dashboard_port: int) -> list[str]:
    dashboard = ["--include-dashboard=true", f"--dashboard-host={ip}", f"--dashboard-port={dashboard_port}"]
    return ["--head", "--port=0", *dashboard]


def _slurm_options(reserved_bytes: int) -> list[str]:
    return [
        f"--num-gpus={os.environ.get('SLURM_GPUS_ON_NODE', '0')}",
        f"--memory={max(allocation.usable_memory() - reserved_bytes, 0)}",
    ]


def _node_options(ip: str, temp: Path, ports: ExitStack) -> list[str]:
    return [
        f"--node-ip-address={ip}",
        f"--node-name={socket.gethostname()}",
        f"--temp-dir={temp / _RAYS_OWN}",
        f"--num-cpus={allocation.usable_cores()}",
        f"--object-store-memory={allocation.OBJECT_STORE_BYTES}",
        *(f"--{name}-port={_reserved_port(ports)}" for name in _AGENT_PORTS),
        "--min-worker-port=0",
        "--max-worker-port=0",
    ]


def _stand_in_home(temp: Path) -> dict[str, str]:
    """Ray's dashboard probes cloud metadata servers unless its home holds this file."""
    (temp / "ray_bootstrap_config.yaml").write_text("{}")
    home = Path("~").expanduser() if "HOME" in os.environ else temp
    real = home if home.is_dir() else temp
    return {"HOME": str(temp), "PYTHONUSERBASE": site.getuserbase(), REAL_HOME: str(real)}


def _own_address(peer: str) -> str:
    """This node's address on the way to `peer`. Its host name may resolve to loopback. Nothing is sent."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((peer, 1))
        return probe.getsockname()[0]


def _reserved_port(stack: ExitStack) -> int:
    """Bound but not listening: the kernel gives it to nobody else, and Ray can still bind it."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    return holder.getsockname()[1]


@contextmanager
def _doomed_group(temp: Path) -> Iterator[int]:
    """A process group that ends, with `temp`, once this process leaves the block or is killed."""
    script = 'trap "" HUP INT TERM USR1; read _; rm -rf -- "$0"; kill -s KILL 0'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, temp],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as shell:
        yield shell.pid


def _end(ray: subprocess.Popen[bytes]) -> None:
    """Workers and jobs' drivers have process groups of their own."""
    if ray.poll() is None:
        for process in psutil.Process(ray.pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        ray.kill()
    ray.wait()
