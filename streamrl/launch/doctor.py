"""Checks of one node. Each returns what it found, or raises a Fault that names the fix."""

import fcntl
import netrc
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from streamrl.errors import BadInput, unknown
from streamrl.launch import mps, slurm
from streamrl.paths import absolute
from streamrl.shipped import shipped
from streamrl.sweep.allocation import HEAD_BYTES, usable_cores, usable_memory

SKIP = "STREAMRL_SKIP_CHECKS"
GIB = 2**30


class Fault(Exception):
    """What is wrong, and its fix. A sweep can still run with one that isn't `fatal`."""

    def __init__(self, found: str, fix: str, fatal: bool = True) -> None:
        super().__init__(f"{found}. Fix: {fix}")
        self.fatal = fatal


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Literal["ok", "warning", "FAILED", "skipped"]
    text: str


def examine(
    out: Path | None, wandb: str | None, need_gpu: bool, trials_per_gpu: int | None = None
) -> Iterator[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "cpus": _cpus,
        "memory": _memory,
        "roms": _roms,
        "folder": partial(_folder, out or Path()),
        "wandb": partial(_wandb, wandb),
        "gpu": partial(_gpu, need_gpu),
        "sharing": partial(_sharing, need_gpu, trials_per_gpu),
    }
    skipped = os.environ.get(SKIP, "").replace(",", " ").lower().split()
    for name in set(skipped) - set(checks):
        raise unknown(f"check in {SKIP}", name, checks)
    for name, check in checks.items():
        try:
            yield Finding(name, "skipped", f"by {SKIP}") if name in skipped else Finding(name, "ok", check())
        except Fault as fault:
            yield Finding(name, "FAILED" if fault.fatal else "warning", str(fault))


def _cpus() -> str:
    usable, given = usable_cores(), slurm.cpus_on_node()
    if given and usable < given:
        raise Fault(
            f"Slurm gave {given}, but this process is bound to {usable}, so only those will be used",
            "remove taskset, --cpu-bind and --hint from the job and its set-up lines",
            fatal=False,
        )
    return f"{usable} of this machine's {os.cpu_count()}"


def _memory() -> str:
    limit = usable_memory()
    needed = HEAD_BYTES + GIB
    wanted = HEAD_BYTES + usable_cores() * GIB
    if limit < needed:
        raise Fault(
            f"{limit / GIB:.1f} GiB, and Ray with one trial needs {needed / GIB:.0f}",
            f"set `memory: {wanted // GIB}G` in the profile, or pass --mem={wanted // GIB}G to sbatch",
        )
    return f"{limit / GIB:.1f} GiB"


def _roms() -> str:
    try:
        import ale_py
        from ale_py import roms

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        ale_py.ALEInterface().loadROM(str(roms.get_rom_path("pong")))
    except (ImportError, OSError, RuntimeError) as error:
        fix = "unset ALE_ROMS_DIR, or run `pip install --force-reinstall --no-deps ale-py`"
        raise Fault(f"ALE can't load Pong ({error})", fix) from error
    # Importing envpool takes seconds on every node, so its ROM is looked for where envpool looks.
    packages = (find_spec(name) for name in ("envpool", "envpool_assets"))
    folders = [Path(spec.origin).parent for spec in packages if spec and spec.origin]
    if override := os.environ.get("ENVPOOL_ASSETS_PATH"):
        folders = [Path(override)]
    if not any((folder / "atari" / "roms" / "pong.bin").is_file() for folder in folders):
        fix = "unset ENVPOOL_ASSETS_PATH, or run `pip install --force-reinstall --no-deps envpool-assets`"
        raise Fault("envpool has no ROM for Pong", fix)
    return "ALE loads Pong, and envpool has it"


def _folder(out: Path) -> str:
    out = absolute(out)
    if slurm.cpus_on_node() and not out.exists():
        raise Fault(f"{out} doesn't exist on this node", "create it on a file system that all nodes share")
    folder = next(path for path in (out, *out.parents) if path.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"streamrl")
            os.fsync(file.fileno())
            try:
                fcntl.flock(file, fcntl.LOCK_EX)
            except OSError as error:
                fix = "choose an --out on another file system, or have Lustre mounted with `flock`"
                raise Fault(f"files in {folder} can't be locked ({error.strerror})", fix) from error
    except OSError as error:
        fix = "choose another --out, or fix its permissions or quota"
        raise Fault(f"can't write to {folder} ({error.strerror})", fix) from error
    free = shutil.disk_usage(folder).free / GIB
    if free < 1:
        fix = "make room; `streamrl plan` estimates what a sweep needs"
        raise Fault(f"{folder} has only {free:.2f} GiB free", fix, fatal=False)
    return f"{folder} takes writes and locks, and has {free:,.0f} GiB free"


def _wandb(project: str | None) -> str:
    mode = os.environ.get("WANDB_MODE", "online")
    if not project:
        return "not asked for, so nothing is sent"
    if mode in ("offline", "dryrun"):
        return "offline: runs are written inside the run folder"
    if mode == "disabled":
        raise Fault("WANDB_MODE is disabled, so nothing will be sent", "unset it", fatal=False)
    if not (os.environ.get("WANDB_API_KEY") or _logged_in()):
        fix = "run `wandb login`, and `streamrl sync DIR` for what was missed"
        raise Fault("online, but with no login. Training will go on", fix, fatal=False)
    return f"online, to project {project}"


def _logged_in() -> bool:
    host = os.environ.get("WANDB_BASE_URL", "api.wandb.ai").split("://")[-1].split("/")[0]
    with suppress(OSError, netrc.NetrcParseError):
        return netrc.netrc(os.environ.get("NETRC")).authenticators(host) is not None
    return False


def _has_gpu(asked: bool) -> bool:
    if slurm.cpus_on_node():
        return asked or slurm.gpus_on_node() > 0
    return asked or (Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != "")


def _gpu(asked: bool) -> str:
    if not _has_gpu(asked):
        return "none here, and none asked for"
    import torch

    from streamrl.agents import gpu_check

    pins = re.findall(r"^\w\S+", (shipped("cluster") / "v100-constraints.txt").read_text(), re.MULTILINE)
    install = (
        "for a V100, `pip install --extra-index-url https://download.pytorch.org/whl/cu126 "
        f"{shlex.join(pins)}`, as in cluster/v100-constraints.txt"
    )
    if torch.version.cuda is None:
        raise Fault(f"torch {torch.__version__} is built without CUDA", f"install a CUDA build: {install}")
    count = torch.cuda.device_count()
    if count < max(slurm.gpus_on_node(), 1) or not torch.cuda.is_available():
        raise Fault(
            f"torch {torch.__version__} can't open every GPU that was asked for",
            f"check `nvidia-smi` on this node, and that its driver supports CUDA {torch.version.cuda}; "
            + install,
        )
    findings = []
    for index in range(count):
        try:
            findings.append(gpu_check.check(f"cuda:{index}"))
        except (BadInput, RuntimeError) as error:
            fix = f"install a torch with kernels for this card: {install}"
            raise Fault(
                f"an update fails on GPU {index} ({str(error).strip().splitlines()[0]})", fix
            ) from error
    return f"{count} x {torch.cuda.get_device_name()}: {'; '.join(dict.fromkeys(findings))}"


def _sharing(asked: bool, trials_per_gpu: int | None) -> str:
    if not _has_gpu(asked):
        return "no GPU to share"
    modes = _compute_modes()
    if "Prohibited" in modes:
        raise Fault("a GPU's compute mode is Prohibited", "exclude this node, and tell the site")
    words = f"compute mode {', '.join(sorted(modes)) or 'unknown'}"
    if mps.is_running():
        return f"{words}, and trials share a GPU through MPS"
    if trials_per_gpu == 1:
        return f"{words}, and each trial has a GPU to itself"
    if trials_per_gpu is None and mps.can_start():
        return f"{words}, and a job will start MPS for trials that share a GPU"
    with_mps = f"put {mps.CONTROL} on the PATH"
    if "Exclusive_Process" in modes:
        found = "a GPU admits one process at a time, and there is no MPS"
        raise Fault(found, f"set `trials_per_gpu: 1`, or {with_mps}", fatal=trials_per_gpu is not None)
    raise Fault(f"{words}, and without MPS, trials that share a GPU take turns", with_mps, fatal=False)


def _compute_modes() -> set[str]:
    """Of the GPUs that torch sees, which nvidia-smi numbers differently. Empty if it doesn't answer."""
    import torch

    with suppress(OSError, RuntimeError, subprocess.SubprocessError):
        ours = {f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in range(torch.cuda.device_count())}
        query = ["nvidia-smi", "--query-gpu=uuid,compute_mode", "--format=csv,noheader"]
        rows = subprocess.run(
            query, capture_output=True, text=True, timeout=60, check=True
        ).stdout.splitlines()
        return {mode.strip() for uuid, _, mode in (row.partition(",") for row in rows) if uuid in ours}
    return set()
