"""A sweep on real Ray, through kills, hangs, hang-ups, stale files, truncations and a full disk.

For a long run: STREAMRL_FAULTS=300 pytest -s tests/sweep/test_faults.py
"""

import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import psutil
import pytest

from streamrl.records import RunFolder
from streamrl.sweep.output import read_output
from tests.sweep.commands import (
    DEADLINE_SECONDS,
    Command,
    alive,
    file_times,
    outcome,
    outcome_alone,
    trials,
    wait_for,
)

FAULTS = int(os.environ.get("STREAMRL_FAULTS", 6))
SPACE = """
base: {hidden: 16, eval_every: 25%, eval_episodes: 1, max_episode_steps: 100,
  checkpoint_seconds: 0.2, stall_seconds: 6}
variants:
  minatar: {agent: adaptive_q, env: minatar/breakout, steps: 30_000}
  atari: {agent: stream_q, env: atari/breakout, steps: 2000}
"""


def any_moment(record):
    return True


def writing_a_checkpoint(record):
    return any(record.path.glob(".checkpoint-*"))


def holding_two_checkpoints(record):
    return len(list(record.path.glob("checkpoint-*"))) == 2 and "episodes.csv" in record.committed


class Ordeal:
    def __init__(self, folder, seed):
        self.rng = random.Random(seed)
        self.out, self.space, self.seeds = folder / "run", folder / "space.yaml", 1 + FAULTS // 20
        self.space.write_text(SPACE)
        self.orders = folder / "orders"
        self.orders.mkdir()
        self.safe = []  # (trial id, a time, the step that its next attempt must have kept)
        self.untouched = {}
        self.cut = set()
        self.hits = Counter()
        self.sweep = None

    def start(self):
        path = [str(Path(__file__).with_name("injected")), *filter(None, [os.environ.get("PYTHONPATH")])]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "STREAMRL_ORDERS": str(self.orders)}
        self.sweep = Command("sweep", self.space, f"seeds={self.seeds}", "--out", self.out, env=env)

    def restart(self, *statuses, damage=lambda: None):
        with self.sweep:
            assert self.sweep.finish() in statuses, self.sweep.output
        assert not any(record.state == "running" for record in trials(self.out))
        damage()
        self.note(trials(self.out))
        self.start()

    def note(self, records):
        self.untouched = file_times(records) | self.untouched
        for record in records:
            if whole := set(record.path.glob("checkpoint-*.pt")) - self.cut:
                now = datetime.now(UTC).isoformat()
                self.safe.append((record.id, now, int(max(whole).stem.split("-")[1])))

    def victim(self, moment, ends_it=True):
        """A trial whose last attempt made progress, and its worker, frozen at `moment`."""
        give_up = time.monotonic() + DEADLINE_SECONDS
        while True:
            assert time.monotonic() < give_up, "no trial made progress"
            if self.sweep.process.poll() is not None:  # the cells ran out, so extend the sweep
                self.seeds += 1 + FAULTS // 40
                self.restart(0)
            time.sleep(self.rng.uniform(0, 0.2))
            for record in trials(self.out):
                moving = record.state == "running" and record.attempts and not record.error
                attempt = record.attempts[-1] if moving else None
                if attempt and record.checkpoint_step > attempt["step"] and self.hits[attempt["time"]] < 1:
                    worker, deadline = self.sweep.writer_of(record.id), time.monotonic() + 0.5
                    while worker and time.monotonic() < deadline and not moment(record):
                        time.sleep(0.005)
                    with suppress(psutil.NoSuchProcess, AttributeError):
                        worker.suspend()
                        wait_for(lambda worker=worker: worker.status() == psutil.STATUS_STOPPED, pause=0.001)
                        if moment(record) and not (record.path / "final.pt").exists():
                            self.hits[attempt["time"]] += ends_it
                            return record, worker
                        worker.resume()

    def worker(self, moment=any_moment):
        record, worker = self.victim(moment)
        self.note([record])
        worker.kill()
        wait_for(lambda: not alive(worker))

    def worker_writing_a_checkpoint(self):
        self.worker(writing_a_checkpoint)

    def hang(self):
        record, worker = self.victim(any_moment)
        self.note([record])
        (self.orders / f"{self.rng.choice(['sleep', 'hold-the-gil'])}.{worker.pid}").touch()
        worker.resume()
        wait_for(lambda: not alive(worker))
        assert b"Timeout (" in read_output(record.path)

    def worker_hung_up(self):
        record, worker = self.victim(self.rng.choice([any_moment, writing_a_checkpoint]))
        self.note([record])
        worker.send_signal(signal.SIGHUP)
        worker.resume()

    def terminal_closed(self):
        worker = self.victim(any_moment)[1]
        os.killpg(self.sweep.process.pid, signal.SIGHUP)
        worker.resume()
        self.restart(75, 0)  # 0 if that was the last trial, and it finished first

    def stale_files(self):
        """The driver's next few reads of the folder, or a worker's, fail as they do on NFS."""
        worker = self.victim(any_moment, ends_it=False)[1]
        reader = psutil.Process(self.sweep.process.pid) if self.rng.random() < 0.7 else worker
        order = self.orders / f"stale.{reader.pid}"
        order.with_name("next").write_text(str(self.rng.randint(1, 5)))
        order.with_name("next").rename(order)
        worker.resume()
        wait_for(lambda: not order.exists() or not alive(reader))

    def driver(self):
        worker = self.victim(self.rng.choice([any_moment, writing_a_checkpoint]))[1]
        self.sweep.process.kill()
        with suppress(psutil.NoSuchProcess):
            worker.resume()
        self.restart(-signal.SIGKILL)

    def driver_as_ray_starts(self):
        """Kills it twice: at work, and then as soon as some of Ray's processes are up."""
        self.seeds += 1  # so that there is something left to start Ray for
        self.driver()
        processes = self.rng.randint(2, 6)
        self.sweep.wait_for(lambda: len(self.sweep.family()) >= processes)
        self.sweep.process.kill()
        self.restart(-signal.SIGKILL)

    def everything_writing_a_checkpoint(self):
        self.victim(writing_a_checkpoint)
        self.sweep.kill_everything()
        self.restart(-signal.SIGKILL)

    def everything_then_truncation(self):
        record, _ = self.victim(holding_two_checkpoints)
        self.sweep.kill_everything()

        def damage():
            newest = max(record.path.glob("checkpoint-*"))
            for path in (newest, record.path / "episodes.csv", record.path / "trial.json"):
                os.truncate(path, self.rng.randrange(path.stat().st_size - 1))
            self.cut.add(newest)

        self.restart(-signal.SIGKILL, damage=damage)

    def full_disk(self):
        """The kernel refuses a worker's writes part way through a file, until the trial has failed."""
        record, worker = self.victim(any_moment)
        self.note([record])
        limits, room = worker.rlimit(psutil.RLIMIT_FSIZE), 5000 + (record.path / "trial.json").stat().st_size
        worker.rlimit(psutil.RLIMIT_FSIZE, (room, limits[1]))
        self.sweep.process.send_signal(signal.SIGSTOP)  # or it might use up the trial's attempts meanwhile
        worker.resume()
        wait_for(lambda: not RunFolder.open(self.out).running(record.id))
        assert "too large" in RunFolder.open(self.out).trial(record.id).error
        self.sweep.process.send_signal(signal.SIGCONT)


@pytest.mark.slow
def test_each_cell_ends_with_the_result_of_an_undisturbed_run(tmp_path):
    ordeal = Ordeal(tmp_path, seed=0)
    weights = {
        ordeal.worker_writing_a_checkpoint: 15,
        ordeal.everything_then_truncation: 2,
        ordeal.hang: 8,
        ordeal.worker_hung_up: 25,
        ordeal.stale_files: 25,
        ordeal.full_disk: 5,
        ordeal.worker: 15,
        ordeal.driver: 1.5,
        ordeal.terminal_closed: 1.5,
        ordeal.everything_writing_a_checkpoint: 1,
        ordeal.driver_as_ray_starts: 1,
    }
    faults = list(weights)[:FAULTS]
    faults += ordeal.rng.choices(list(weights), list(weights.values()), k=FAULTS - len(faults))
    ordeal.rng.shuffle(faults)
    ordeal.start()
    try:
        for number, fault in enumerate(faults, 1):
            print(f"{number} of {len(faults)}: {fault.__name__}", flush=True)
            fault()
        assert ordeal.sweep.finish() == 0, ordeal.sweep.output
    finally:
        ordeal.sweep.kill_everything()

    records = {record.id: record for record in trials(ordeal.out)}
    assert [record.config["seed"] for record in records.values()] == [*range(ordeal.seeds)] * 2
    for record in records.values():
        assert outcome(record) == outcome_alone(record, tmp_path / "undisturbed")
        assert record.inexact_resumes == 0 and len(list(record.path.iterdir())) <= 10
    assert ordeal.untouched.items() <= file_times(records.values()).items()
    assert ordeal.safe
    for trial_id, when, step in ordeal.safe:
        starts = [attempt["step"] for attempt in records[trial_id].attempts if attempt["time"] > when]
        assert not starts or starts[0] >= step
    resumes = sum(len(record.attempts) - 1 for record in records.values())
    print(f"{dict(Counter(fault.__name__ for fault in faults))}")
    print(f"{len(records)} trials, {resumes} resumes")
