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
from streamrl.sweep.output import read_output
from streamrl.sweep.resources import Packing
from tests.sweep.commands import (
    DEADLINE_SECONDS,
    Command,
    file_times,
    outcome,
    outcome_alone,
    trials,
)
from tests.sweep.drivers import machine

pytestmark = pytest.mark.slow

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

def abort():
    print("the simulator lost contact")
    os.abort()

def spoil():
    "Runs out of memory once, and after that nothing works in this process, as with CUDA's errors."
    if not os.path.exists("spoiled"):
        pathlib.Path("spoiled").touch()
        torch.load = torch.save = None
        raise MemoryError
    return 0.0

def aborting(): return breaking(abort)
def spoiling(): return breaking(spoil)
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
  games: {envs: [gym/mine.py:aborting, gym/mine.py:spoiling, gym/mine.py:threads]}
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
        assert "2 of 5 done, 1 diverged, 2 failed" in sweep.output
        assert "Traceback" not in sweep.output and "raylet" not in sweep.output
    own, diverging, aborting, spoiling, threads = trials(tmp_path / "run")
    assert (
        (own.state, own.cause) == ("failed", "error")
        and "AssertionError" in own.error
        and own.checkpoint_step > 0
    )
    assert (diverging.state, len(diverging.attempts)) == ("diverged", 1)
    assert (aborting.state, aborting.cause, len(aborting.attempts)) == ("failed", "crash", 3)
    assert re.fullmatch(
        r"crashed with SIGABRT in abort .*: the simulator lost contact", aborting.error_summary
    )
    assert read_output(aborting.path).count(b"lost contact") == 3
    assert (spoiling.state, len(spoiling.attempts)) == ("done", 2) and spoiling.memory_bytes > 1 << 30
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
        private = [process.memory_full_info().uss for process in first.family()]
        assert 100 << 20 < max(private) < Packing([machine(1)]).request(trials(out)[0].config).memory
        with Command(*words, "--exit-when-idle", env=env) as third:
            assert third.finish() == 0 and "Leaving" in third.output, third.output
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


def test_halving_goes_on_after_a_kill_and_a_deleted_trial_stops(tmp_path, space):
    out = tmp_path / "run"
    space.write_text("""
        base: {agent: adaptive_q, env: minatar/breakout, hidden: 16, steps: 9000, explore_steps: 500}
        grid: {lr: [1e-7, 1e-4, 2e-3, 1e-2]}
        halving: {first: 1000, keep: 3}
    """)
    with Command("sweep", space, "--out", out, env=os.environ | ONE_CORE) as sweep:
        sweep.wait_for(lambda: any(record.paused_at for record in trials(out)))
    with Command("sweep", space, "--out", out, env=os.environ | ONE_CORE) as sweep:
        assert sweep.finish() == 0 and "1 of 4 done, 3 pruned" in sweep.output, sweep.output
    records = sorted(trials(out), key=lambda record: record.step)
    assert [(r.step, r.state) for r in records] == [(1000, "pruned")] * 2 + [(3000, "pruned"), (9000, "done")]
    assert outcome(records[-1]) == outcome_alone(records[-1], tmp_path / "alone")

    space.write_text(SPACE)
    with Command("sweep", space, "steps=1e9", "--out", out, env=os.environ | ONE_CORE) as sweep:
        sweep.wait_for(lambda: any(record.state == "running" and record.step for record in trials(out)))
        assert main(["forget", str(out), "state=running", "--yes"]) == 0
        assert sweep.finish() == 0 and "1 removed" in sweep.output, sweep.output
    assert len(list((out / "trials").iterdir())) == 4


def test_ray_spreads_the_queues_jobs_over_gpus_and_a_stop_waits_for_no_cores(tmp_path):
    script = """
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from streamrl.sweep.resources import Resources
from streamrl.sweep import allocation, node
from streamrl.sweep.connection import connected, live_nodes

options = node._private_options
node._private_options = lambda: [*options(), "--num-gpus=4", "--memory=100000000000"]
allocation.usable_cores = lambda: 20
with connected() as temp:
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy as Within
    from streamrl import Trainable
    from streamrl.sweep import runner
    from streamrl.sweep.supervisor import Supervisor
    from tests.sweep.drivers import driver, spec, take_all

    def queue_of(name, count):
        specs = [spec("ppo", seed=seed) for seed in range(count)]
        queue = driver(Path(sys.argv[1], name), specs, *live_nodes().values(), trials_per_gpu=5)
        queue.nodes = live_nodes()
        return queue

    jobs = take_all(queue_of("spread", 9))
    groups = [Trainable.default_resource_request({"job": job}).to_placement_group() for job in jobs]
    card = ray.remote(num_cpus=0, num_gpus=0.01)(lambda: ray.get_gpu_ids()[0])
    cards = [ray.get(card.options(scheduling_strategy=Within(g)).remote(), timeout=300) for g in groups]
    print(sorted(Counter(cards).values()))

    for avoid, is_placed in (({"0" * 56, "1" * 56}, True), ({"0" * 56, *live_nodes()}, False)):
        job = replace(jobs[0], request=Resources(cores=1), node=None, avoid=frozenset(avoid))
        group = Trainable.default_resource_request({"job": job}).to_placement_group()
        assert group.wait(300 if is_placed else 1) == is_placed

    queue = queue_of("stopped", 1)  # those groups still hold every GPU
    runner.run(supervisor := Supervisor(queue, stop=lambda: bool(queue.active)), temp)
    assert supervisor.stopping and not supervisor.idle

try:
    ray.nodes(), ray.put(1)
except Exception:
    print("no second Ray")
"""
    command = [sys.executable, "-c", script, tmp_path]
    printed = subprocess.check_output(
        command, cwd=Path(__file__).parents[2], text=True, timeout=DEADLINE_SECONDS
    )
    assert printed.splitlines() == ["[2, 2, 2, 3]", "no second Ray"]
    assert [record.state for record in trials(tmp_path / "stopped")] == ["pending"]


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
