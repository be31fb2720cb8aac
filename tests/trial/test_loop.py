import math

import pytest

from streamrl import BadInput, load_final
from streamrl.records import Busy
from streamrl.trial import loop
from streamrl.trial.loop import Trial
from tests.trial.scripted import advance_to, run, spec_of


def test_a_trial_writes_each_table_on_its_schedule(folder):
    record = run(folder, spec_of(steps=105, eval_every=50, eval_episodes=2))

    assert (record.state, record.step, record.protocol) == ("done", 105, {"library": "scripted"})
    assert record.table("episodes").to_numpy().tolist() == [[7 * n, n, 7] for n in range(1, 16)]
    assert record.table("evaluations").to_numpy().tolist() == [
        [50, 0, 50],
        [50, 1, 51],
        [100, 0, 100],
        [100, 1, 101],
    ]
    telemetry = record.table("telemetry")
    assert telemetry.step.tolist() == [*range(10, 101, 10), 105]
    assert telemetry.window.tolist() == [10] * 10 + [5]
    assert telemetry.mean_return.tolist()[:3] == [1, 2, 3.5]
    assert record.table("profile").step.tolist() == [*range(6, 105, 6), 105]
    assert {"code", "streamrl", "torch", "numba"} <= record.versions.keys()


def test_a_finished_trial_keeps_its_weights_and_little_else(folder):
    record = run(folder, spec_of(eval_every=50, checkpoint_seconds=1e-6))

    assert load_final(record.path)["network"]["weight"] == sum(range(101))
    assert {path.name for path in record.path.rglob("*")} == {
        *("settings.json", "trial.json", "final.pt", "end.pt"),
        *("episodes.csv", "evaluations.csv", "telemetry.csv", "profile.csv"),
    }


def test_an_unfinished_trial_has_no_final_weights(folder):
    with pytest.raises(BadInput, match="finished trial"):
        load_final(run(folder, spec_of(), until=20).path)


def test_a_window_without_an_episode_has_no_return(folder):
    first, second = run(folder, spec_of(log_every=5)).table("telemetry").to_dict("records")[:2]
    assert first["episodes"] == 0 and math.isnan(first["mean_return"])
    assert second["mean_return"] == 1


def test_a_learner_that_overshoots_is_logged_and_evaluated_where_it_stops(folder, learner):
    learner.stride = 32
    record = run(folder, spec_of(eval_every=40, eval_episodes=1))
    assert record.table("telemetry").step.tolist() == [32, 64, 96, 128]
    assert record.table("evaluations").step.tolist() == [64, 96]


def test_divergence_is_a_result_at_its_step(folder, learner):
    learner.diverge_at = 40
    spec = spec_of(eval_every=20, eval_episodes=1)
    record = run(folder, spec)
    assert (record.state, record.step) == ("diverged", 40)
    assert record.table("evaluations").step.tolist() == [20]

    learner.diverge_at = None
    assert run(folder, spec) == record


def test_an_error_is_recorded_and_the_next_run_carries_on(folder, learner):
    spec = spec_of()
    run(folder, spec, until=30)
    learner.raise_at = 55
    with pytest.raises(RuntimeError):
        run(folder, spec)
    failed = folder.trial(spec.id)
    assert (failed.state, failed.checkpoint_step) == ("failed", 30)
    assert failed.error.startswith("RuntimeError: the environment broke\n")

    learner.raise_at = None
    record = run(folder, spec)
    assert (record.state, record.error) == ("done", None)
    assert [attempt["step"] for attempt in record.attempts] == [0, 30, 30]


def test_a_running_trial_has_one_writer(folder):
    with Trial(folder, spec_of()):
        with pytest.raises(Busy):
            run(folder, spec_of())
        assert folder.trials()[0].state == "running"
    assert folder.trials()[0].state == "interrupted"


@pytest.fixture
def clock(learner, monkeypatch):
    """Time passes only as the learner works: a second a step, and a minute an evaluation."""
    now = [0.0]
    advance, evaluate = learner.advance, learner.evaluate

    def after(seconds, result):
        now[0] += seconds
        return result

    learner.advance = lambda self, until: after(until - self.step, advance(self, until))
    learner.evaluate = lambda self, *given: after(60, evaluate(self, *given))
    monkeypatch.setattr(loop, "perf_counter", lambda: now[0])


def test_checkpoints_are_taken_by_time_and_two_are_kept(folder, clock):
    with Trial(folder, spec_of(checkpoint_seconds=15)) as trial:
        advance_to(trial, 70)
        assert sorted(int(path.stem[-3:]) for path in trial.record.path.glob("*.pt")) == [45, 60]


def test_a_checkpoint_goes_before_a_long_evaluation(folder, clock):
    with Trial(folder, spec_of(eval_every=20, checkpoint_seconds=1000)) as trial:
        advance_to(trial, 50)
        assert trial.record.checkpoint_step == 40
