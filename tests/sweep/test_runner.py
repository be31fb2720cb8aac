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

from streamrl.cli.main import main
from tests.sweep.commands import Command, file_times, outcome, outcome_alone, trials

SPACE = "base: {agent: stream_q, env: minatar/breakout, hidden: 16, steps: 2000}\n"
ONE_CORE = {"SLURM_CPUS_ON_NODE": "1"}
ENVIRONMENTS = """
import os, pathlib
import gymnasium, torch

def cartpole(name, reward):
    with pathlib.Path(os.environ["CALLS"]).open("a") as calls:
        print(name, os.getpid(), file=calls)
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), reward)

def raising(): return cartpole("raising", lambda r: r if os.getenv("MENDED") else 1 / 0)
def dying(): return cartpole("dying", lambda r: r if os.getenv("MENDED") else os._exit(1))
def diverging(): return cartpole("diverging", lambda r: float("nan"))
def threads():
    return cartpole("threads", lambda r: torch.get_num_threads() * int(os.getenv("OMP_NUM_THREADS")))
"""


@pytest.fixture
def space(tmp_path):
    (tmp_path / "space.yaml").write_text(SPACE)
    return tmp_path / "space.yaml"


def test_failures_are_bounded_and_reported_and_the_next_run_tries_again(tmp_path, space):
    (tmp_path / "mine.py").write_text(ENVIRONMENTS)
    names = ("raising", "dying", "diverging", "threads")
    words = ("sweep", space, f"envs=[{','.join(f'gym/mine.py:{name}' for name in names)}]", "--out", "run")
    env = os.environ | {"CALLS": str(tmp_path / "calls"), "OMP_NUM_THREADS": "8"}

    with Command(*words, cwd=tmp_path, env=env) as sweep:
        assert sweep.finish() == 1
        assert "1 of 4 done, 1 diverged, 2 failed" in sweep.output and "Traceback" not in sweep.output
    diverging, dying, raising, threads = trials(tmp_path / "run")
    assert (diverging.state, len(diverging.attempts)) == ("diverged", 1)
    assert (dying.state, len(dying.attempts)) == ("failed", 3) and "worker died" in dying.error
    assert (raising.state, len(raising.attempts)) == ("failed", 3) and "ZeroDivisionError" in raising.error
    episodes = threads.table("episodes")
    assert len(episodes) and (episodes["return"] == episodes["length"]).all()

    # Moved, with the user's file gone: the kept space and code are enough.
    (tmp_path / "mine.py").unlink()
    moved = (tmp_path / "run").rename(tmp_path / "it's moved")
    before = file_times(trials(moved))
    (tmp_path / "calls").unlink()
    with Command(
        "sweep", *moved.glob("spaces/*"), "--out", moved, env=env | ONE_CORE | {"MENDED": "1"}
    ) as sweep:
        assert sweep.finish() == 0, sweep.output
        workers = set(re.findall(r"\d+", (tmp_path / "calls").read_text())) - {str(sweep.process.pid)}
    assert [record.state for record in trials(moved)] == ["diverged", "done", "done", "done"]
    assert before.items() <= file_times(trials(moved)).items()
    assert len(workers) == 1


def test_two_sweeps_share_a_node_and_a_folder_and_ending_one_spares_the_other(tmp_path, space):
    out = tmp_path / "run"
    odd = tmp_path / ("a long, odd scratch folder " * 5)
    odd.mkdir()
    (odd / "ray").touch()  # where Ray would put its own folder; not even root can write below a file
    env = os.environ | ONE_CORE | {"TMPDIR": str(odd), "RAY_ADDRESS": "127.0.0.1:6379"}
    words = ("sweep", space, "steps=1e9", "seeds=2", "--out", out)

    def moving(count):
        return sum(record.state == "running" and record.step > 0 for record in trials(out)) == count

    with socket.socket() as taken, Command(*words, env=env) as first, Command(*words, env=env) as second:
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        taken.bind(("127.0.0.1", 6379))
        taken.listen()
        first.wait_for(lambda: moving(2))
        first.family()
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


def test_a_trial_that_can_never_fit_is_refused(tmp_path, space):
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
