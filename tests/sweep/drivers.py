"""A sweep's driver without Ray. The test plays the workers, by writing their records."""

from streamrl.records import RunFolder
from streamrl.spaces import resolve
from streamrl.sweep.agenda import Agenda
from streamrl.sweep.queue import Queue
from streamrl.sweep.resources import Packing, Resources

GB = 2**30


def spec(agent="stream_q", env="minatar/breakout", variant="", **settings):
    return resolve({"agent": agent, "env": env, "steps": 900} | settings, variant=variant)


def machine(cores, gpus=0, memory=100):
    return Resources(gpus, memory * GB, cores)


def driver(path, specs, *nodes, halving=None, trials_per_gpu=1, **options):
    folder = RunFolder.create(path)
    folder.add(specs)
    named = {f"n{number}": node for number, node in enumerate(nodes or [machine(1)])}
    packing = Packing(list(named.values()), trials_per_gpu)
    return Queue(Agenda(folder, specs, halving, **options), named, packing)


def take_all(queue):
    return list(iter(queue.take, None))


def record(job, **fields):
    with RunFolder.open(job.out).writer(job.spec) as writer:
        writer.commit(**fields)


def train(job, score=lambda config, step: 0.0):
    """An episode ends every ten steps. Gives whether the trial has paused."""
    config = job.spec.config
    with RunFolder.open(job.out).writer(job.spec) as writer:
        start = writer.record.step
        writer.append("episodes", [(n, score(config, n), 10) for n in range(start + 10, job.until + 1, 10)])
        paused = job.until < config["steps"]
        writer.commit(state="interrupted" if paused else "done", step=max(start, job.until))
    return paused


def finish(queue, job, **options):
    queue.settle(job.spec.id, paused=train(job, **options))
    queue.agenda.publish()
