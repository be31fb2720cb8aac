import errno
import os
import random
import shutil
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from streamrl.records import RunFolder, lock
from streamrl.sweep import supervisor
from streamrl.sweep.failures import Failure
from streamrl.sweep.job import Worker
from streamrl.sweep.resources import Resources, wants_gpu
from streamrl.sweep.supervisor import Supervisor
from tests.sweep.drivers import GB, driver, finish, machine, record, spec, take_all

DIED = Failure("crash", "died")


def seeds(count, *agent, **settings):
    return [spec(*agent, seed=seed, **settings) for seed in range(count)]


def watched(queue, monkeypatch, **options):
    monkeypatch.setattr(supervisor, "live_nodes", lambda: queue.nodes)
    monkeypatch.setattr(supervisor, "POLL_SECONDS", 0)
    return Supervisor(queue, stop=lambda: False, **options)


def test_gpu_trials_go_first_and_streaming_trials_fill_the_cores_left(tmp_path):
    queue = driver(tmp_path, seeds(9) + seeds(4, "ppo"), machine(11, gpus=1), trials_per_gpu=3)
    assert [job.spec.config["agent"] for job in take_all(queue)] == ["ppo"] * 3 + ["stream_q"] * 2


def test_a_mixed_sweep_goes_seed_by_seed_and_starves_no_wide_trial(tmp_path):
    specs = seeds(6) + seeds(6, "adaptive_q") + seeds(6, "ppo", threads=2) + seeds(6, "dqn", threads=1)
    queue, started = driver(tmp_path, specs, machine(2)), []
    while (jobs := take_all(queue)) or queue.active:
        started += [job.spec.config["seed"] for job in jobs]
        finish(queue, next(iter(queue.active.values())))
    assert len(started) == 24
    assert all(seed >= max(started[:place], default=0) - 1 for place, seed in enumerate(started))


def test_nothing_exceeds_the_allocation_and_every_trial_ends_once(tmp_path):
    rng, capacity = random.Random(0), machine(12, gpus=2, memory=9)
    specs = seeds(15) + seeds(10, "ppo") + seeds(10, "dqn", device="cpu", threads=3)
    queue, ended = driver(tmp_path, specs, capacity, trials_per_gpu=3), []
    while take_all(queue) or queue.active:
        assert sum((job.request for job in queue.active.values()), Resources()).fits(capacity)
        job, state = rng.choice(list(queue.active.values())), rng.choice(["done", "diverged", "interrupted"])
        record(job, state=state)
        queue.settle(job.spec.id)
        ended += [job.spec.id] * (state != "interrupted")
    assert sorted(ended) == sorted(each.id for each in specs)


def test_only_failures_without_progress_use_up_attempts(tmp_path):
    queue = driver(tmp_path, seeds(1))
    for _ in range(10):  # preempted
        queue.settle(queue.take().spec.id)
    for step in range(1, 10):  # killed, each time after a new checkpoint
        record(job := queue.take(), state="running", step=step)
        queue.settle(job.spec.id, DIED)
    for _ in range(2):
        queue.settle(queue.take().spec.id, DIED)
    assert queue.take() is None
    assert [(r.state, r.error, r.cause) for r in RunFolder.open(tmp_path).trials()] == [
        ("failed", "died", "crash")
    ]


def test_memory_doubles_up_to_the_node_and_the_next_command_remembers(tmp_path):
    queue, asked = driver(tmp_path, seeds(1), machine(1, memory=5)), []
    for held in (0, 2 * GB, 0):
        asked.append((job := queue.take()).request.memory)
        queue.settle(job.spec.id, Failure("memory", "full", held))
    assert 2 * asked[0] <= asked[1] < 2.5 * asked[0] and asked[2] == 3 * GB
    assert driver(tmp_path, seeds(1), machine(1, memory=5)).take().request.memory == 5 * GB


def test_a_full_gpu_doubles_the_share(tmp_path):
    queue = driver(tmp_path, seeds(4, "ppo"), machine(8, gpus=1), trials_per_gpu=4)
    first, *others = take_all(queue)
    queue.settle(first.spec.id, Failure("memory", "OutOfMemoryError: CUDA out of memory."))
    assert queue.take() is None
    finish(queue, others[0])
    assert queue.take().request.gpus == 0.5


@pytest.mark.parametrize("bad", [{"n0"}, {"n0", "n1", "n2"}])
def test_nodes_that_fail_everything_use_up_no_attempts(tmp_path, bad):
    queue = driver(tmp_path, seeds(12), *[machine(1)] * 4)
    while (job := queue.take()) or queue.active:
        free = sorted(queue.nodes.keys() - set(queue.node_of.values()) - (job.avoid if job else set()))
        if job and (node := free[0]) in bad:
            queue.node_of[job.spec.id] = node
            queue.settle(job.spec.id, DIED)
        elif job:
            queue.node_of[job.spec.id] = node
        else:
            finish(queue, next(iter(queue.active.values())))
    assert queue.agenda.outcomes() == {"done": 12}


@pytest.mark.parametrize("trials", [1, 5])
def test_trials_that_fail_everywhere_end_as_failed(tmp_path, trials):
    queue, tries = driver(tmp_path, seeds(trials), *[machine(1)] * 4), 0
    while job := queue.take():
        queue.node_of[job.spec.id] = min(queue.nodes.keys() - job.avoid)
        queue.settle(job.spec.id, DIED)
        tries += 1
    assert queue.agenda.outcomes() == {"failed": trials} and tries <= 3 * trials + 6


def test_drivers_take_different_trials_before_any_worker_has_started(tmp_path, monkeypatch):
    first, second = (driver(tmp_path, seeds(5), machine(2)) for _ in range(2))
    taken = [take_all(first), take_all(second)]
    assert [[job.spec.config["seed"] for job in jobs] for jobs in taken] == [[0, 1], [2, 3]]
    finish(first, taken[0][0])
    first.claims.release_all()  # as a stop does
    for job in taken[1]:
        finish(second, job)
    watch = watched(second, monkeypatch)
    assert [job.spec.config["seed"] for job in iter(watch.next_job, None)] == [1, 4]


def test_a_trial_that_failed_under_another_command_gets_its_tries_here(tmp_path):
    first, second = (driver(tmp_path, seeds(1)) for _ in range(2))
    while job := first.take():
        first.settle(job.spec.id, DIED)
    finish(second, second.take())
    assert second.agenda.outcomes() == {"done": 1}


def test_only_takes_its_own_kind(tmp_path, monkeypatch):
    specs = seeds(2) + seeds(1, "ppo") + seeds(1, "dqn", device="cpu")
    queue = driver(tmp_path, specs, machine(8, gpus=1), takes=wants_gpu)
    watch = watched(queue, monkeypatch)
    (job,) = iter(watch.next_job, None)
    assert job.spec.config["agent"] == "ppo" and not watch.is_over()
    record(job, state="done")
    watch.ended(job)
    assert watch.next_job() is None and watch.is_over() and watch.idle


def test_exit_when_idle_leaves_a_live_holder_but_waits_out_a_dead_nodes_lease(tmp_path, monkeypatch):
    queue = driver(tmp_path, specs := seeds(1))
    (tmp_path / "locks").mkdir()
    (theirs := tmp_path / "locks" / f"{specs[0].id}.elsewhere.0").touch()
    leaving, staying = watched(queue, monkeypatch, exit_when_idle=True), watched(queue, monkeypatch)
    assert leaving.next_job() is None and leaving.next_job() is None and not leaving.is_over()
    os.utime(theirs, (time.time() + 1,) * 2)
    assert leaving.next_job() is None and leaving.is_over() and not staying.is_over()
    os.utime(theirs, (time.time() - lock.LEASE_SECONDS - 1,) * 2)
    assert staying.next_job().spec == specs[0]


def test_a_deleted_trial_is_dropped_whether_it_runs_or_waits(tmp_path):
    queue = driver(tmp_path, specs := seeds(3))
    job = queue.take()
    for each in specs[:2]:
        shutil.rmtree(tmp_path / "trials" / each.id)
    queue.settle(job.spec.id, Failure("error", "FileNotFoundError"))
    finish(queue, queue.take())
    assert queue.agenda.outcomes() == {"removed": 2, "done": 1}
    assert [path.name for path in (tmp_path / "trials").iterdir()] == [specs[2].id]


@pytest.mark.parametrize("error", [errno.ESTALE, errno.EIO])
def test_the_driver_goes_on_through_errors_of_the_file_system(tmp_path, monkeypatch, error):
    queue, rng, opened = driver(tmp_path, seeds(12), machine(2)), random.Random(0), Path.open
    watch, runs = watched(queue, monkeypatch), Counter()

    def unreliable(path, mode="r", *arguments, **options):
        if "r" in mode and rng.random() < 0.1:
            raise OSError(error, os.strerror(error))
        return opened(path, mode, *arguments, **options)

    for _ in range(2000):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", unreliable)
            patch.setattr(Path, "exists", lambda path: os.access(path, os.F_OK) and rng.random() > 0.1)
            job = watch.next_job()
        if job:
            runs[job.spec.id] += 1
            record(job, state="done")
            watch.ended(job)
        elif watch.is_over():
            break
    assert queue.agenda.outcomes() == {"done": 12} and set(runs.values()) == {1}


def test_a_worker_whose_whole_process_stands_still_is_killed_as_hung(tmp_path, monkeypatch):
    queue, now, calls = driver(tmp_path, seeds(1, stall_seconds=60)), [0.0], []
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(supervisor, "_on_node", lambda node, function, *rest: calls.append(function))
    watch = watched(queue, monkeypatch)
    watch.started(job := watch.next_job(), Worker("n0", pid=0, oom_kills=0))
    record(job, state="running", attempts=[{"step": 0}])
    while not calls and now[0] < 1000:
        now[0] += 5
        watch.next_job()
    assert calls == [os.kill] and 60 < now[0] < 90
    watch.failed(job, RuntimeError())
    assert watch.next_job().spec == job.spec and RunFolder.open(tmp_path).trial(job.spec.id).cause == "hang"
