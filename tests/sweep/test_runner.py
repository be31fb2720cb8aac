"""Sweeps on real Ray."""

import ipaddress
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from streamrl import user_code
from streamrl.cli.main import main
from tests.sweep.commands import (
    DEADLINE_SECONDS,
    Command,
    file_times,
    outcome,
    outcome_alone,
    peak_bytes,
    trials,
)

SPACE = "base: {agent: stream_q, env: minatar/breakout, hidden: 16, steps: 2000}\n"
ONE_CORE = {"SLURM_CPUS_ON_NODE": "1"}
OWN_CODE = """
import itertools, os, pathlib, signal
import gymnasium, streamrl, torch

def cartpole(reward):
    with pathlib.Path("callers").open("a") as callers:
        print(os.getpid(), file=callers)
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), reward)

def breaking(fault):
    steps = itertools.count()  # late, or the check before a sweep would refuse it
    return cartpole(lambda r: r if os.getenv("MENDED") or next(steps) < 20 else fault())

def raising(): return breaking(lambda: 1 / 0)
def dying(): return breaking(lambda: os._exit(1))
def threads(): return cartpole(lambda r: torch.get_num_threads() * int(os.getenv("OMP_NUM_THREADS")))

class Damped(streamrl.Rule):
    lr: float = 1e-3

    def update(self, w, g, z):
        z = 0.5 * z + g
        return self.lr * self.delta * z, z

class Preempted(torch.nn.Linear):
    "Gets a stop signal part way, and then fails to start."

    def __init__(self, shape, outputs):
        super().__init__(400, outputs)
        self.calls = 0
        assert os.getenv("MENDED") or not os.path.exists("preempted")

    def forward(self, obs):
        self.calls += 1
        if self.calls == 100 and not os.getenv("MENDED"):
            pathlib.Path("preempted").touch()
            signal.raise_signal(signal.SIGUSR1)
        return super().forward(obs.flatten(1))
"""
OWN_SPACE = """
base: {agent: stream_q, steps: 1000}
variants:
  games: {envs: [gym/mine.py:raising, gym/mine.py:dying, gym/mine.py:threads]}
  diverging: {agent: q_lambda, env: gym/CartPole-v1, lr: 1e6}
  own: {agent: "mine.py:Damped", network: "mine.py:Preempted", env: minatar/breakout}
"""


@pytest.fixture
def space(tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    return tmp_path / "space.yaml"


def test_failures_are_bounded_and_a_moved_folder_tries_again_with_the_code_it_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(OWN_CODE)
    Path("space.yaml").write_text(OWN_SPACE)
    env = os.environ | ONE_CORE | {"OMP_NUM_THREADS": "8"}

    with Command("sweep", "space.yaml", "--out", "run", env=env) as sweep:
        assert sweep.finish() == 1, sweep.output
        assert "1 of 5 done, 1 diverged, 3 failed" in sweep.output and "Traceback" not in sweep.output
    own, diverging, dying, raising, threads = trials(tmp_path / "run")
    assert own.state == "failed" and own.checkpoint_step > 0
    assert (diverging.state, len(diverging.attempts)) == ("diverged", 1)
    assert (dying.state, len(dying.attempts)) == ("failed", 3) and "worker died" in dying.error
    assert (raising.state, len(raising.attempts)) == ("failed", 3) and "ZeroDivisionError" in raising.error
    episodes = threads.table("episodes")
    assert len(episodes) and (episodes["return"] == episodes["length"]).all()

    for name in ("mine.py", "space.yaml", "callers"):
        Path(name).unlink()
    moved = (tmp_path / "run").rename(tmp_path / "it's moved")
    before = file_times(trials(moved))
    with Command("sweep", *moved.glob("spaces/*"), "--out", moved, env=env | {"MENDED": "1"}) as sweep:
        assert sweep.finish() == 0, sweep.output
        workers = set(Path("callers").read_text().split()) - {str(sweep.process.pid)}
    records = trials(moved)
    assert [record.state for record in records] == ["done", "diverged", "done", "done", "done"]
    assert before.items() <= file_times(records).items()
    assert len(workers) == 1

    monkeypatch.setenv("MENDED", "1")
    user_code.search(moved / "code")
    assert records[0].attempts[-1]["step"] == own.checkpoint_step
    assert outcome(records[0]) == outcome_alone(records[0], tmp_path / "alone")


def test_two_sweeps_share_a_node_and_a_folder_and_ending_one_spares_the_other(tmp_path, space):
    out = tmp_path / "run"
    odd = tmp_path / ("a long, odd scratch folder " * 5)
    odd.mkdir()
    (odd / "ray").touch()  # where Ray would put its own folder; not even root can write below a file
    env = os.environ | ONE_CORE | {"TMPDIR": str(odd), "RAY_ADDRESS": "127.0.0.1:6379"}
    space.write_text("base: {agent: stream_c51, env: atari/battle_zone, checkpoint_seconds: 1}\nseeds: 2")
    words = ("sweep", space, "--out", out)

    def moving(count):
        return (
            sum(record.state == "running" and record.checkpoint_step > 0 for record in trials(out)) == count
        )

    with socket.socket() as taken, Command(*words, env=env) as first, Command(*words, env=env) as second:
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        taken.bind(("127.0.0.1", 6379))
        taken.listen()
        first.wait_for(lambda: moving(2))
        peaks = [peak_bytes(process) for process in first.family()]
        assert 100 << 20 < max(peaks) < 600 << 20
        os.killpg(first.process.pid, signal.SIGTERM)
        assert first.finish() == 75, first.output
        stopped, running = sorted(trials(out), key=lambda record: record.state)
        assert stopped.state == "interrupted" and stopped.checkpoint_step == stopped.step

        second.wait_for(lambda: max(r.step for r in trials(out) if r.id == running.id) > running.step)
        second.process.send_signal(signal.SIGUSR1)
        assert second.finish() == 75, second.output
    for record in trials(out):
        assert (record.state, record.checkpoint_step, len(record.attempts)) == ("interrupted", record.step, 1)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_an_extended_sweep_runs_only_new_cells_and_stays_on_loopback(tmp_path, space, monkeypatch, capsys):
    out, trace = tmp_path / "run", tmp_path / "trace"
    settings = ["agent=stream_q", "env=minatar/breakout", "hidden=16", "steps=2e3", "lr=0.5"]
    for seed in range(3):
        assert main(["train", *settings, f"seed={seed}", "--out", str(out)]) == 0
    before = file_times(trials(out))
    words = ["sweep", str(space), "seeds=7", "grid.lr=[5e-1,1]", "--out", str(out)]
    strace = (
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,bind",
        "-o",
        trace,
    )
    with Command(*words, prefix=strace, env=os.environ | ONE_CORE) as sweep:
        assert sweep.finish() == 0, sweep.output
        assert "14 trials, 11 to run" in sweep.output and "lr=0.5" in sweep.output

    records = trials(out)
    assert len(records) == 14 and before.items() <= file_times(records).items()
    assert outcome(records[-1]) == outcome_alone(records[-1], tmp_path / "alone")
    calls = [line for line in trace.read_text().splitlines() if " bind(" not in line]
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', "\n".join(calls)))
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses

    monkeypatch.setitem(sys.modules, "ray", None)  # importing it now fails
    assert main(words) == 0
    assert "14 of 14 done" in capsys.readouterr().err


def test_ended_trials_leave_the_driver_and_its_temporary_folder(tmp_path, space):
    script = """
import gc, os, sys
from streamrl.sweep.environment import LOOPBACK
os.environ.update(LOOPBACK)  # Ray reads it on import
from ray.tune.experiment import Trial
from streamrl.cli.main import main
from streamrl.sweep import runner

run_queue, settle = runner.run_queue, runner.Queue.settle

def run_and_count(queue, out, temp, *others):
    def count(*arguments):
        settle(queue, *arguments)
        if len(queue.ended) == 30:
            gc.collect()
            print("trials", sum(type(thing) is Trial for thing in gc.get_objects()))
            print("folders", sum(path.is_dir() for path in temp.glob("**/SweepTrainable*/**/" + "?" * 8)))
    queue.settle = count
    run_queue(queue, out, temp, *others)

runner.run_queue, runner.ENDED_TRIALS_KEPT = run_and_count, 2
sys.exit(main(sys.argv[1:]))
"""
    words = ["sweep", space, "seeds=30", "steps=10", "--out", tmp_path / "run"]
    printed = subprocess.check_output(
        [sys.executable, "-c", script, *words], env=os.environ | ONE_CORE, text=True
    )
    trials_held, folders = re.search(r"trials (\d+)\nfolders (\d+)", printed).groups()
    assert 0 < int(trials_held) < 10 and 0 < int(folders) < 20


def test_a_stop_does_not_wait_for_cores_that_another_job_holds(tmp_path, space):
    script = """
import os, sys
from streamrl.sweep.environment import LOOPBACK
os.environ.update(LOOPBACK)  # Ray reads it on import
import ray
from streamrl.cli.main import main
from streamrl.sweep import runner

run_queue = runner.run_queue

def run_on_a_full_cluster(queue, out, temp, stop, show):
    assert ray.util.placement_group([{"CPU": 1}]).wait(300)
    run_queue(queue, out, temp, lambda: bool(queue.active), show)

runner.run_queue = run_on_a_full_cluster
sys.exit(main(sys.argv[1:]))
"""
    command = [sys.executable, "-c", script, "sweep", space, "--out", tmp_path / "run"]
    assert subprocess.run(command, env=os.environ | ONE_CORE, timeout=DEADLINE_SECONDS).returncode == 75
    assert [record.state for record in trials(tmp_path / "run")] == ["pending"]


def test_a_trial_that_can_never_fit_is_refused(tmp_path):
    (tmp_path / "ppo.yaml").write_text("base: {agent: ppo, env: gym/CartPole-v1, threads: 1000}")
    with Command("sweep", tmp_path / "ppo.yaml", "--out", tmp_path / "run") as sweep:
        assert sweep.finish() == 2
        assert "needs 1000 cores" in sweep.output
    assert trials(tmp_path / "run") == []


def test_asha_stops_poor_trials_and_they_stay_resumable(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "asha.py"
    run = subprocess.run(
        [sys.executable, example, "run", "10000"],
        cwd=tmp_path,
        env=os.environ | ONE_CORE,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    records = trials(tmp_path / "run")
    assert len(records) == 6 and {"done", "interrupted"} <= {record.state for record in records}
    for record in records:
        assert record.checkpoint_step == record.step
        assert f"lr={record.config['lr']:g} reached step {record.step}\n" in run.stdout
