"""Training speed of a sweep, and the time that it takes to exit, beside a W&B server that misbehaves.

Run from the repository's root: python -m benchmarks.wandb_faults [hangs|refuses|rate-limits|works ...]
It talks only to the tests' stand-in on loopback. Every core trains, so the mirror has none to itself.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from streamrl.records import RunFolder
from tests.tracking.stand_in import KEY, StandIn

FAULTS = {
    "works": lambda operation: None,
    "hangs": lambda operation: "hang" if operation == "file_stream" else None,
    "refuses": lambda operation: 403,
    "rate-limits": lambda operation: 429,
}
SPACE = "base: {agent: stream_q, checkpoint_seconds: 2}\nenvs: [minatar/breakout]\n"


def measure(fault, steps):
    with TemporaryDirectory() as scratch, StandIn() as server:
        space, out = f"{scratch}/space.yaml", f"{scratch}/runs"
        Path(space).write_text(SPACE)
        cores = len(os.sched_getaffinity(0))
        command = [sys.executable, "-m", "streamrl", "sweep", space, f"steps={steps}", f"seeds={cores}"]
        if fault:
            server.fault = fault
            command += ["--wandb", "benchmark"]
        variables = {"WANDB_BASE_URL": server.url, "WANDB_API_KEY": KEY, "WANDB_MODE": "online"}
        subprocess.run([*command, "--out", out], env=os.environ | variables, check=True, capture_output=True)
        ended, records = time.time(), RunFolder.open(out).trials()
        # Windows are equally long in steps. The first holds the loading of the kernels.
        speeds = [record.table("telemetry")["steps_per_second"][1:] for record in records]
        speed = sum(len(windows) / (1 / windows).sum() for windows in speeds)
        trained = max((record.path / "telemetry.csv").stat().st_mtime for record in records)
        return speed, ended - trained, len(server.requests)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers", nargs="*", default=list(FAULTS))
    parser.add_argument("--steps", type=int, default=150_000)
    args = parser.parse_args()
    print(f"{'server':<15}{'steps/s':>9}{'ratio':>7}{'exit, s':>9}{'requests':>10}")
    baseline = None
    for name, fault in [("no W&B", None), *((name, FAULTS[name]) for name in args.servers)]:
        speed, exit_seconds, requests = measure(fault, args.steps)
        baseline = baseline or speed
        print(
            f"{name:<15}{speed:>9,.0f}{speed / baseline:>7.2f}{exit_seconds:>9.1f}{requests:>10}", flush=True
        )
