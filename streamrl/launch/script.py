"""The batch script for a profile: slurm/sweep.sbatch, with the site's requests and set-up lines on top."""

import hashlib
import re
import shlex
from pathlib import Path

from streamrl.launch.profile import Profile
from streamrl.launch.slurm import log_path
from streamrl.paths import expanded
from streamrl.shipped import shipped
from streamrl.sweep.request import Request


def job_name(profile: Profile, folder: Path, number: int = 1) -> str:
    """Slurm runs jobs of one name in turn, so a command that is given twice doesn't take twice the nodes."""
    digest = hashlib.sha256(bytes(folder / (profile.partition or ""))).hexdigest()[:6]
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", folder.name)[:32]
    return f"{name}-{digest}-{'gpu' if profile.has_gpus else 'cpu'}{number}"


def batch_script(profile: Profile, request: Request, snapshot: Path | None = None) -> str:
    """Without a `snapshot`, the job makes its own when it first starts, and its log is Slurm's usual one."""
    lines = ["#!/bin/bash", *map(_directive, batch_options(profile, request.out, snapshot)), ""]
    if snapshot and not _slurm_can_write(request.out):
        before, _, after = str(log_path(request.out, "\0")).partition("\0")
        lines += [f"exec >>{shlex.quote(before)}$SLURM_JOB_ID{after} 2>&1"]
    if profile.setup:
        lines += ["set -e", *profile.setup, "set +eu", ""]
    lines += [f"STREAMRL_PYTHON={shlex.quote(str(expanded(profile.python)))}"]
    if profile.container:
        lines += [f"export STREAMRL_CONTAINER={shlex.quote(profile.container)}"]
    if snapshot:
        lines += [f"STREAMRL_SNAPSHOT={shlex.quote(str(snapshot))}"]
    body = _template().partition("\n\n")[2]
    return "\n".join([*lines, f"set -- {shlex.join(request.words())}", "", body])


def batch_options(profile: Profile, folder: Path, snapshot: Path | None) -> list[str]:
    minutes, seconds = divmod(profile.time, 60)
    gpu = f"gpu:{profile.gpu_type}" if profile.gpu_type else "gpu"
    log = log_path(Path(str(folder).replace("%", "%%")), "%j") if _slurm_can_write(folder) else "/dev/null"
    values = {
        "job-name": job_name(profile, folder),
        "partition": profile.partition,
        "account": profile.account,
        "nodes": profile.nodes,
        "cpus-per-task": profile.cpus,
        "gres": f"{gpu}:{profile.gpus}" if profile.gpus else None,
        "mem": profile.memory,
        "time": f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}",
        "signal": f"B:USR1@{profile.warning_seconds}",
        "output": snapshot and log,  # before that there is no folder to hold it
    }
    awaited = [option.partition("=")[2] for option in profile.options if option.startswith("--dependency=")]
    options = [
        *re.findall(r"^#SBATCH (.+)", _template(), re.MULTILINE),
        *(f"--{name}={value}" for name, value in values.items() if value),
        *profile.options,
        f"--dependency={','.join(['singleton', *awaited])}",
    ]
    return list({option.partition("=")[0]: option for option in options}.values())  # the last of each


def _template() -> str:
    return (shipped("slurm") / "sweep.sbatch").read_text()


def _slurm_can_write(folder: Path) -> bool:
    """Slurm drops backslashes from a log's path, and a directive can't span lines."""
    return str(folder).isprintable() and "\\" not in str(folder)


def _directive(option: str) -> str:
    name, _, value = option.partition("=")
    if re.search(r"""[\s"'#\\]""", value):  # sbatch has its own quoting, which expands nothing
        escaped = re.sub(r'(["\\])', r"\\\1", value)
        return f'#SBATCH {name}="{escaped}"'
    return f"#SBATCH {option}"
