import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl.records import RunFolder
from streamrl.records.cuts import read_cuts, read_forecast
from streamrl.spaces import Halving
from streamrl.sweep.agenda import left_to_run
from streamrl.sweep.failures import Failure
from streamrl.sweep.rungs import planned_steps
from tests.sweep.drivers import driver, finish, machine, record, spec, take_all, train

HALVING = Halving(first=100, keep=3)
# By hand: 9, 8 and 7 lead at step 100; 8 leads at 300; the slow starter 1 would have won in the end.
REACHED = {1: 100, 2: 100, 3: 100, 4: 100, 5: 100, 6: 100, 7: 300, 8: 900, 9: 300}


def score(config, step):
    lr = config["lr"]
    return lr + config["seed"] + 5 * (lr == 8 and step > 100) + 99 * (lr == 1 and step > 100)


def grid(rates=range(1, 10), seeds=2, **settings):
    return [spec(lr=lr, seed=seed, **settings) for seed in range(seeds) for lr in rates]


def run_through(path, specs, halving=HALVING):
    queue = driver(path, specs, halving=halving)
    while job := queue.take():
        finish(queue, job, score=score)
    queue.agenda.publish()


def reached(path):
    records = RunFolder.open(path).trials()
    assert all(r.state == ("done" if r.step == 900 else "pruned") for r in records)
    return {(r.config["lr"], r.step) for r in records}


def test_the_plan_counts_each_method_by_itself():
    specs = (
        grid(variant="a") + grid([1, 2, 3, 4], seeds=1, variant="b", lam=0) + grid([1], variant="c", lam=1)
    )
    by_method = Counter()
    for each, steps in zip(specs, planned_steps(specs, HALVING), strict=True):
        by_method[each.variant] += steps
    assert by_method == {"a": 2 * (6 * 100 + 2 * 300 + 900), "b": 2 * 100 + 300 + 900, "c": 2 * 900}


def test_cuts_are_recorded_and_removing_halving_finishes_the_pruned(tmp_path):
    run_through(tmp_path, specs := grid())
    assert reached(tmp_path) == set(REACHED.items())
    lr_of = {each.id: each.config["lr"] for each in specs}
    ranked = [
        (cut.step, *([lr_of[standing.ids[0]] for standing in side] for side in (cut.kept, cut.pruned)))
        for cut in read_cuts(tmp_path)
    ]
    assert ranked == [(100, [9, 8, 7], [6, 5, 4, 3, 2, 1]), (300, [8], [9, 7])]
    assert read_forecast(tmp_path) == {each.id: REACHED[each.config["lr"]] for each in specs}
    folder = RunFolder.open(tmp_path)
    assert (len(left_to_run(folder, specs, HALVING)), len(left_to_run(folder, specs, None))) == (0, 16)

    run_through(tmp_path, specs, halving=None)
    assert reached(tmp_path) == {(lr, 900) for lr in REACHED}
    assert read_cuts(tmp_path) == [] and read_forecast(tmp_path) == {}


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(st.integers(0, 2**32), st.integers(1, 7))
def test_no_order_kill_or_second_driver_changes_a_decision(tmp_path_factory, seed, cores):
    path, rng, specs = tmp_path_factory.mktemp("run"), random.Random(seed), grid()
    queues = [driver(path, specs, machine(cores), halving=HALVING) for _ in range(2)]
    while any(queue.agenda.outcomes().total() < len(specs) for queue in queues):
        queue = queues[place := rng.randrange(2)]
        queue.read(queue.agenda.specs)
        take_all(queue)
        if job := queue.active and rng.choice(list(queue.active.values())):
            if rng.random() < 0.1:  # killed before it has heard that the trial paused
                train(job, score)
                queue.claims.release_all()
                queues[place] = driver(path, rng.sample(specs, len(specs)), machine(cores), halving=HALVING)
            else:
                finish(queue, job, score=score)
    for queue in queues:
        queue.agenda.publish()
    assert reached(path) == set(REACHED.items()) and len(read_cuts(path)) == 2


def test_those_sure_to_survive_go_on_while_the_last_reach_the_rung(tmp_path):
    queue = driver(tmp_path, grid(), machine(18), halving=HALVING)
    for job in take_all(queue):
        if job.spec.config["lr"] != 2:
            finish(queue, job, score=score)
    assert (
        sorted((job.spec.config["lr"], job.until) for job in take_all(queue))
        == [(8, 300)] * 2 + [(9, 300)] * 2
    )
    assert read_cuts(tmp_path) == []


def test_a_larger_space_is_decided_afresh(tmp_path):
    run_through(tmp_path, grid([2, 3, 4]))
    run_through(tmp_path, grid([2, 3, 4, 5]))
    assert reached(tmp_path) == {(2, 100), (3, 100), (4, 900), (5, 900)}  # a result is never pruned
    assert [(cut.step, len(cut.kept), len(cut.pruned)) for cut in read_cuts(tmp_path)] == [(100, 2, 2)]


@pytest.mark.parametrize("trouble", ["failed", "diverged"])
def test_a_trial_that_ends_early_holds_up_no_cut(tmp_path, trouble):
    queue = driver(tmp_path, specs := grid([7, 8, 9], seeds=1), halving=HALVING)
    while job := queue.take():
        if job.spec.config["lr"] != 9:
            finish(queue, job, score=score)
        elif trouble == "failed":
            queue.settle(job.spec.id, Failure("error", "no"))
        else:
            record(job, state="diverged", step=5, random_return=0.0)
            queue.settle(job.spec.id)
    queue.agenda.publish()
    states = {r.config["lr"]: r.state for r in RunFolder.open(tmp_path).trials()}
    assert states == {7: "pruned", 8: "done", 9: trouble}
    if trouble == "failed":  # once it runs, it takes the place that it had earned
        run_through(tmp_path, specs)
        assert reached(tmp_path) == {(7, 100), (8, 900), (9, 900)}
