import os

import pytest

from streamrl import BadInput
from streamrl.spaces import resolve
from streamrl.sweep import allocation
from streamrl.sweep.resources import Packing, Resources, placement

GB = 2**30
V100_NODE = Resources(gpus=4, memory=360 * GB, cores=40)
LAPTOP = Resources(memory=4 * GB, cores=4)


def config(agent, **settings):
    return resolve({"agent": agent, "env": "atari/pong"} | settings).config


@pytest.mark.parametrize("trials_per_gpu", range(1, 11))
def test_a_gpu_and_its_cores_hold_just_the_trials_asked_for(trials_per_gpu):
    request = Packing([V100_NODE], trials_per_gpu).request(config("ppo"))
    assert request.gpus * trials_per_gpu <= 1 < request.gpus * (trials_per_gpu + 1)
    assert request.cores == 10 // trials_per_gpu
    assert placement(config("ppo"), request) == {"device": "cuda", "threads": request.cores}


def test_streaming_trials_and_cpu_trials_take_no_gpu():
    packing = Packing([V100_NODE], 2, cores_per_gpu_trial=3)
    assert packing.request(config("dqn")).cores == 3
    assert packing.request(config("stream_q")).to_ray() == {"CPU": 1, "GPU": 0, "memory": 640 * 2**20}
    on_cpu = config("ppo", device="cpu", threads=2)
    assert placement(on_cpu, packing.request(on_cpu)) == {"device": "cpu", "threads": 2}


@pytest.mark.parametrize(
    ("trial", "lack"),
    [(config("dqn"), "GB"), (config("ppo", threads=8), "8 cores"), (config("ppo", device="cuda"), "1 GPU")],
)
def test_a_trial_that_fits_no_single_node_is_refused(trial, lack):
    with pytest.raises(BadInput, match=f"needs.*{lack}.*the largest has 4 cores and 4.0 GB"):
        Packing([LAPTOP] * 10).request(trial)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores, and control groups under tmp_path."""
    for name in ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(allocation, "_CGROUPS", tmp_path)
    monkeypatch.setattr(allocation, "_MEMBERSHIP", tmp_path / "membership")


@pytest.mark.parametrize(
    "files",
    [
        {"membership": "0::/job/step", "job/step/cpu.max": "max 100000", "job/cpu.max": "350000 100000"}
        | {"job/step/memory.max": "max", "job/memory.max": GB},
        {"membership": "3:cpu,cpuacct:/docker/a\n2:memory:/job", "memory/job/memory.limit_in_bytes": GB}
        | {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
    ],
    ids=["version 2", "version 1"],
)
def test_control_groups_limit_the_allocation(machine, tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (allocation.usable_cores(), allocation.usable_memory()) == (3, GB)


def test_slurm_limits_the_allocation(machine, monkeypatch):
    assert allocation.usable_cores() == 64
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "256")
    assert (allocation.usable_cores(), allocation.usable_memory()) == (4, GB)
