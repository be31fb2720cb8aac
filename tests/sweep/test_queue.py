import random

import pytest

from streamrl.records import RunFolder
from streamrl.spaces import resolve
from streamrl.sweep.queue import Job, Queue
from streamrl.sweep.resources import Resources

CORE = Resources(cores=1, memory=1)
HALF_GPU = Resources(gpus=0.5, cores=3, memory=8)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr("streamrl.sweep.queue.PAUSE_SECONDS", 0)
    return RunFolder.create(tmp_path)


def queue_of(folder, requests, capacity=CORE):
    specs = [
        resolve({"agent": "stream_q", "env": "minatar/breakout", "seed": n}) for n in range(len(requests))
    ]
    folder.add(specs)
    return Queue(folder, map(Job, specs, requests, strict=False), capacity)


def record(folder, job, **fields):
    with folder.writer(job.spec) as writer:
        writer.commit(**fields)


def test_gpu_trials_go_first_and_streaming_trials_fill_the_cores_left(folder):
    queue = queue_of(folder, [CORE] * 9 + [HALF_GPU] * 3, Resources(gpus=1, cores=10, memory=100))
    assert [job.request for job in iter(queue.take, None)] == [HALF_GPU] * 2 + [CORE] * 4


def test_nothing_exceeds_the_allocation_and_every_trial_ends_once(folder):
    rng, capacity = random.Random(0), Resources(gpus=2, cores=12, memory=20)
    requests = [
        Resources(rng.choice([0, 0.3333, 1]), rng.randint(1, 9), rng.randint(1, 4)) for _ in range(40)
    ]
    queue = queue_of(folder, requests, capacity)
    while queue.requests:
        list(iter(queue.take, None))
        for amount in ("gpus", "cores", "memory"):
            assert sum(getattr(job.request, amount) for job in queue.active.values()) <= getattr(
                capacity, amount
            )
        job = rng.choice(list(queue.active.values()))
        record(folder, job, state=rng.choice(["done", "diverged", "interrupted"]))
        queue.settle(job.spec.id, None)
    assert sorted(spec.config["seed"] for spec, _, _ in queue.ended) == list(range(40))


def test_only_failures_without_progress_use_up_attempts(folder):
    queue = queue_of(folder, [CORE])
    for _ in range(10):  # preempted
        queue.settle(queue.take().spec.id, None)
    for step in range(1, 10):  # killed, each time after a new checkpoint
        record(folder, job := queue.take(), state="running", step=step)
        queue.settle(job.spec.id, "died")
    for _ in range(2):
        queue.settle(queue.take().spec.id, "died")
    assert queue.take() is None
    assert [(trial.state, trial.error) for trial in folder.trials()] == [("failed", "died")]


def test_a_trial_that_another_command_holds_waits_while_the_rest_go_on(folder):
    queue = queue_of(folder, [CORE] * 2, CORE + CORE)
    first = folder.trials()[0]
    with folder.writer(first):
        assert [job.spec.config["seed"] for job in iter(queue.take, None)] == [1]
    assert queue.take().spec.id == first.id
