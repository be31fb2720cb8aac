"""Driving the test cluster as its users, and its administrator, would."""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event, Thread

import psutil
import yaml

from streamrl.records import RunFolder

PATIENCE_SECONDS = 600
OUTSIDE = "10.99.0.1"  # the test cluster's stand-in for the rest of the world
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")

# While HOLD exists a trial crawls, so that it is still running whenever a test gets round to stopping it.
OWN_CODE = """
import itertools, math, os, time
from contextlib import suppress
from pathlib import Path

import gymnasium
from torch import nn

import streamrl

HOLD = Path({hold!r})

def crawl():
    with suppress(FileNotFoundError):
        HOLD.stat()
        time.sleep(0.5)

class Network(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(math.prod(shape), outputs)

    def forward(self, observations):
        crawl()
        return super().forward(observations.flatten(1))

def environment():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda r: crawl() or r)

def hang():
    time.sleep(3600)

def crash():
    print("its last words,", "in a container" * ("IN_CONTAINER" in os.environ), flush=True)
    os.abort()

def faulty(fault):
    steps = itertools.count()

    def reward(value):
        if next(steps) == 50:
            fault()
        return value

    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), reward)

def hangs():
    return faulty(hang)

def crashes():
    return faulty(crash)

class Rule(streamrl.Rule):
    lr: float = 1e-4

    def update(self, w, g, z):
        z = 0.5 * z + g
        return self.lr * self.delta * z, z
"""
OWN_ENVIRONMENT = {"env": "gym/mine.py:environment", "network": "default"}


def run(*command, check=True, user="researcher", env=None, **options):
    """As an ordinary user, unless it is the administrator's business."""
    account = pwd.getpwnam(user)
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        user=user,
        group=account.pw_gid,
        extra_groups=[],
        env=os.environ | {"HOME": account.pw_dir, "USER": user, "LOGNAME": user} | (env or {}),
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def administer(*command):
    return run(*command, user="root")


def streamrl(*words, prefix=(), **options):
    return run(*prefix, sys.executable, "-m", "streamrl", *words, **options)


def until(condition, what, seconds=PATIENCE_SECONDS):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return result


@dataclass
class Job:
    id: str
    log_path: Path

    def field(self, name):
        return run("squeue", "-h", "--states=all", "-j", self.id, "-O", f"{name}:80").stdout.strip()

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    def until(self, condition, what):
        """Gives up at once if the job ends first."""

        def met():
            ended = self.field("State") in ENDED
            result = condition()
            assert result or not ended, f"job {self.id} ended before {what}"
            return result

        return until(met, what)

    def ending(self):
        """The final state and exit status."""
        state = until(lambda: (state := self.field("State")) in ENDED and state, f"job {self.id} to end")
        return state, int(re.search(r" ExitCode=(\d+)", run("scontrol", "show", "job", self.id).stdout)[1])

    def await_requeue(self, count):
        self.until(
            lambda: (self.field("RestartCnt"), self.field("State")) == (str(count), "PENDING"), "a requeue"
        )

    def hurry(self):
        """Slurm would hold a requeued job for two minutes. It refuses a start in the second of the stop."""
        administer("scontrol", "update", f"JobId={self.id}", "StartTime=now+3")


class Sweep:
    """A user's folder, with a small space whose trials crawl until `release`."""

    def __init__(self, folder, trials, owner="researcher", **settings):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.chown(folder, owner, "lab")
        self.folder, self.out, self.hold = folder, folder / "run", folder / "hold"
        self.space, self.code = folder / "space.yaml", folder / "mine.py"
        self.hold.touch()
        self.code.write_text(OWN_CODE.format(hold=str(self.hold)))
        base = {"agent": "q_lambda", "env": "minatar/breakout", "steps": 1500, "network": "mine.py:Network"}
        self.space.write_text(yaml.safe_dump({"base": base | settings, "seeds": trials}))

    def submit_command(self, *overrides, env=None, prefix=(), **profile):
        path = self.folder / "site.yaml"
        path.write_text(yaml.safe_dump({"extends": "cpu", "cpus": 1, "memory": "5G", "time": "2h"} | profile))
        words = [self.space, *overrides, "--profile", path, "--out", self.out]
        return streamrl("submit", *words, prefix=prefix, cwd=self.folder, env=env).stdout

    def submit_all(self, *words, **options):
        return list(map(self.job, re.findall(r"Submitted job (\d+)", self.submit_command(*words, **options))))

    def submit(self, **options):
        (job,) = self.submit_all(**options)
        return job

    def job(self, job_id):
        return Job(job_id, self.out / "slurm" / f"{job_id}.log")

    def release(self):
        self.hold.unlink()

    def trials(self):
        return RunFolder.open(self.out).trials() if (self.out / "streamrl.json").exists() else []

    def training(self, count, attempts=1):
        """The trials, once `count` of them have taken steps in that attempt."""
        trials = [t for t in self.trials() if len(t.attempts) == attempts and t.step > t.attempts[-1]["step"]]
        return trials if len(trials) >= count else None


def leftovers():
    """The processes of jobs, and the files on the nodes' own disks."""
    found = []
    for node in ("n1", "n2"):
        init = _keeper(node).children()[0]
        for process in init.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found += [process.cmdline()] if process.name() != "slurmd" else []
        found += Path(f"/proc/{init.pid}/root/run/local").iterdir()
    return found


def _keeper(node):
    return psutil.Process(int(Path(os.environ["TEST_CLUSTER"], f"{node}.pid").read_text()))


@contextmanager
def crashed(node):
    """The node falls silent, as in a power cut, and boots again afterwards."""
    off = Path(os.environ["TEST_CLUSTER"], f"{node}.off")
    off.touch()
    administer("ip", "link", "set", node, "down")
    _keeper(node).send_signal(signal.SIGKILL)
    try:
        # Slurm would notice by itself after five minutes.
        administer("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=crashed")
        yield
    finally:
        administer("ip", "link", "set", node, "up")
        off.unlink()
        state = ["sinfo", "--noheader", "--partition=main", f"--nodes={node}", "--format=%t"]
        until(lambda: run(*state).stdout.strip() in ("idle", "mix", "alloc"), f"{node} to come back")


@contextmanager
def foreign_traffic():
    """Gathers the (address, port) of each IPv4 packet that a node sends beyond the cluster."""
    seen, done = set(), Event()

    def watch():
        while True:
            try:
                packet = tap.recv(64)
            except TimeoutError:
                if done.is_set():
                    return
                continue
            destination = socket.inet_ntoa(packet[16:20])
            if not destination.startswith("10.77.0."):
                seen.add((destination, int.from_bytes(packet[22:24])))

    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("fabric", 0x0800))
        tap.settimeout(0.2)
        thread = Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield seen
        finally:
            done.set()
            thread.join()
