"""Raising `steps`, and `start_from`."""

import shutil

import pytest

from streamrl import load_final, user_code
from streamrl.cli.main import main
from streamrl.records import RunFolder, starts
from streamrl.spaces import resolve
from streamrl.trial import longer
from streamrl.trial.loop import Trial
from tests.sweep.commands import outcome
from tests.trial.scripted import run, spec_of

FIXED = {"explore_steps": 10, "eval_every": 25, "eval_episodes": 1}


@pytest.mark.parametrize(("stride", "steps"), [(1, 100), (1, 93), (16, 100), (16, 97), (40, 45), (40, 51)])
def test_a_longer_trial_is_the_whole_run_and_the_shorter_stays(tmp_path, folder, learner, stride, steps):
    learner.stride, spec = stride, spec_of(steps=200, **FIXED)
    short = run(folder, spec_of(steps=steps, **FIXED))
    before = outcome(short)
    assert longer.notices(folder, [spec])[0].startswith(f"1 trial will go on from step {short.step}")
    long = run(folder, spec)
    assert long.continued_from == [short.id, short.step]
    assert outcome(long) == outcome(run(RunFolder.create(tmp_path / "whole"), spec))
    assert outcome(folder.trial(short.id)) == before


@pytest.mark.parametrize("spoilt", ["share", "damaged", "inexact", "code"])
def test_a_trial_that_cannot_go_on_exactly_starts_again(tmp_path, folder, learner, monkeypatch, spoilt):
    given = {} if spoilt == "share" else FIXED
    learner.exact = spoilt != "inexact"
    short, spec = run(folder, spec_of(**given)), spec_of(steps=200, **given)
    if spoilt == "damaged":
        (short.path / longer.END).write_bytes(b"cut short")
    if spoilt == "code":
        monkeypatch.setattr(longer, "algorithm", lambda config: "another")
    advice = {"share": "give explore_steps=20", "inexact": "start_from", "code": "code has changed"}
    assert advice.get(spoilt, "") in longer.notices(folder, [spec])[0]
    long = run(folder, spec)
    assert long.continued_from is None and [attempt["step"] for attempt in long.attempts] == [0]
    assert outcome(long) == outcome(run(RunFolder.create(tmp_path / "whole"), spec))


def test_a_trial_pauses_at_until_after_its_evaluation(folder):
    run(folder, spec_of(steps=60, **FIXED))  # which has gone too far to be continued
    with Trial(folder, spec_of(**FIXED), until=50) as trial:
        while not trial.paused:
            trial.advance()
    assert (trial.record.step, trial.record.table("evaluations")["step"].tolist()) == (50, [25, 50])


def test_a_branch_follows_its_sources_content_and_outlasts_it(tmp_path, folder, learner, monkeypatch):
    sources = [
        run(RunFolder.create(tmp_path / name), spec_of(steps=n))
        for name, n in zip("abc", (4, 4, 5), strict=True)
    ]
    specs = [spec_of(steps=3, start_from=source.path) for source in sources]
    assert specs[0].id == specs[1].id != specs[2].id
    folder.add(specs)
    for name in "abc":
        shutil.rmtree(tmp_path / name)
    monkeypatch.setattr(starts, "_known", {})
    assert load_final(run(folder, specs[0]).path)["network"]["weight"] == (1 + 2 + 3 + 4) + (1 + 2 + 3)
    portable = user_code.kept_at(specs[0].config["start_from"], str(folder.code))
    assert spec_of(steps=3, start_from=portable).id == specs[0].id


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {"agent": "stream_q", "env": "minatar/breakout", "explore_steps": 100},
        {"agent": "ppo", "env": "gym/CartPole-v1", "anneal_lr": False},
        {"agent": "dqn", "env": "gym/CartPole-v1", "explore_steps": 100, "learning_starts": 100},
    ],
    ids=lambda given: given["agent"],
)
def test_real_agents_go_on_bit_for_bit_and_branch(tmp_path, capsys, given):
    given = given | {"hidden": 16, "log_every": 130, "eval_every": 250, "eval_episodes": 1}
    folder, spec = RunFolder.create(tmp_path / "run"), resolve(given | {"steps": 1000})
    short = run(folder, resolve(given | {"steps": 500}))
    long = run(folder, spec)
    assert long.continued_from == [short.id, short.step]
    assert outcome(long) == outcome(run(RunFolder.create(tmp_path / "whole"), spec))

    branch = run(folder, resolve(given | {"steps": 256, "lr": 1e-12, "seed": 1, "start_from": long.path}))
    for name, weights in load_final(long.path)["network"].items():
        assert (load_final(branch.path)["network"][name] - weights).abs().max() < 1e-6
    words = [f"{key}={value}" for key, value in (given | {"hidden": 8, "start_from": long.path}).items()]
    assert main(["train", *words, "--out", str(tmp_path / "misfit")]) == 2
    assert "start_from" in capsys.readouterr().err and not (tmp_path / "misfit").exists()
