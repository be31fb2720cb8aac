"""`streamrl select`."""

import math

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import load_space
from tests.analysis.folders import ASTERIX, BREAKOUT, PROTOCOL, attempt, level, spec, sweep, write

TUNING = """
base: {steps: 1000, explore_steps: 10%}
envs: [minatar/breakout, minatar/asterix]
seeds: 2
grid: {lr: [1e-5, 1e-4, 1e-3]}
variants:
  c51: {agent: stream_c51, grid: {eps: [0.01, 0.1]}}
  aq: {agent: adaptive_q, grid: {lam: [0.5, 1]}}
"""


def peaked(config):
    return 5 - abs(math.log10(config["lr"]) + 4) + config["eps"] + config.get("lam", 0)


def select(folder, *options, overrides=()):
    out = folder.parent / "spaces" / "confirm.yaml"
    assert main(["select", str(folder), "--out", str(out), *options]) == 0
    return load_space(out, overrides).trials()


def warnings(capsys):
    return [line for line in capsys.readouterr().out.splitlines() if line.startswith("Warning")]


def test_each_methods_winner_is_confirmed_on_fresh_seeds(tmp_path, capsys):
    trials = select(sweep(tmp_path / "runs", TUNING, peaked))
    winners = {"c51": {"agent": "stream_c51", "eps": 0.1}, "aq": {"agent": "adaptive_q", "lam": 1}}
    assert {(trial.variant, trial.id) for trial in trials} == {
        (name, spec(env=env, seed=seed, lr=1e-4, explore_steps=100, **own).id)
        for name, own in winners.items()
        for env in (BREAKOUT, ASTERIX)
        for seed in range(100, 105)
    }
    (warning,) = warnings(capsys)  # lr lies inside its range, and lam can't be above 1
    assert "c51: eps=0.1 is the highest value tried, on the edge" in warning


def test_shares_of_the_steps_grow_with_a_longer_confirmation(tmp_path):
    trials = select(sweep(tmp_path / "runs", TUNING, peaked), overrides=["steps=50000"])
    assert {trial.config["explore_steps"] for trial in trials} == {5000}


def test_a_winner_for_each_value_of_a_setting(tmp_path):
    trials = select(sweep(tmp_path / "runs", TUNING, peaked), "--per", "eps", "--seeds", "1")
    assert {trial.variant for trial in trials} == {"aq", "c51_eps_0.01", "c51_eps_0.1"}


def test_one_lucky_run_does_not_win(tmp_path):
    def score(config):
        lucky = (config["lr"], config["env"], config["seed"]) == (1e-3, BREAKOUT, 0)
        return 1000 if lucky else peaked(config)

    assert {trial.config["lr"] for trial in select(sweep(tmp_path / "runs", TUNING, score))} == {1e-4}


def test_a_diverged_run_counts_against_its_configuration(tmp_path, capsys):
    runs = tmp_path / "runs"
    for seed in range(2):
        write(runs, spec(lr=0.1, seed=seed), level(spec(), 6.0))
    write(runs, spec(lr=1), level(spec(), 9.0))
    write(runs, spec(lr=1, seed=1), level(spec(), 9.0, 800), "diverged", 800)
    assert {trial.config["lr"] for trial in select(runs)} == {0.1}
    assert "lr=0.1 is the lowest" in warnings(capsys)[0]


def test_a_longer_run_does_not_compete_with_a_shorter(tmp_path):
    for steps, lr, score in [(1000, 0.1, 1.0), (1000, 0.2, 2.0), (2000, 0.1, 9.0)]:
        trial = spec(steps=steps, lr=lr)
        write(tmp_path / "runs", trial, level(trial, score))
    found = {(trial.config["steps"], trial.config["lr"]) for trial in select(tmp_path / "runs")}
    assert found == {(1000, 0.2), (2000, 0.1)}


def test_a_winner_is_confirmed_with_the_code_that_was_tuned(tmp_path):
    code = tmp_path / "net.py"
    code.write_text("def make(observation_shape, outputs):\n    raise NotImplementedError\n")
    space = "base: {agent: stream_q, steps: 1000, network: 'net.py:make'}\nenvs: [minatar/breakout]\n"
    runs = sweep(tmp_path / "runs", space, lambda config: 1.0)
    (tuned,) = RunFolder.open(runs).trials()
    code.unlink()
    assert {trial.config["network"] for trial in select(runs)} == {tuned.config["network"]}


def test_an_unfinished_sweep_says_what_the_choice_lacks(tmp_path, capsys):
    def score(config):
        lagging = (config["lr"], config["env"]) == (1e-3, ASTERIX)
        return None if config["agent"] == "adaptive_q" or lagging else peaked(config)

    trials = select(sweep(tmp_path / "runs", TUNING, score))
    assert {(trial.variant, trial.config["env"]) for trial in trials} == {("c51", BREAKOUT), ("c51", ASTERIX)}
    said = "\n".join(warnings(capsys))
    assert "aq: no run has a final score" in said
    assert "c51: 2 configurations not ranked" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seeds", "0"], "--seeds"),
        (["--per", "epz"], "Did you mean 'eps'"),
        (["--per", "env"], "across games"),
        ([], "holds something else"),
    ],
)
def test_bad_input_is_refused_and_loses_nothing(tmp_path, capsys, options, message):
    write(tmp_path / "runs", spec("adaptive_q"), level(spec(), 1.0))
    out = tmp_path / "mine.yaml"
    out.write_text("mine")
    assert main(["select", str(tmp_path / "runs"), "--out", str(out), *options]) == 2
    assert message in capsys.readouterr().err
    assert out.read_text() == "mine"


def test_a_folder_with_no_score_is_refused(tmp_path, capsys):
    assert main(["select", str(sweep(tmp_path / "runs", TUNING, lambda config: None))]) == 2
    assert "has a final score yet" in capsys.readouterr().err


def refusal(folder, capsys, *filters):
    out = folder.parent / "confirm.yaml"
    assert main(["select", str(folder), *filters, "--out", str(out)]) == 2
    assert not out.exists()
    return capsys.readouterr().err


GRID = "base: {agent: stream_q, steps: 1000}\nenvs: minatar\nseeds: 2\ngrid: {lr: [0.1, 0.2, 0.3]}\n"


def test_one_that_finished_a_single_game_does_not_narrow_the_others_ranking(tmp_path):
    def score(config):
        on_breakout = {0.1: 2.0, 0.2: 1.0, 0.3: 99.0}[config["lr"]]
        return on_breakout if config["env"] == BREAKOUT else {0.1: 5.0, 0.2: 20.0, 0.3: None}[config["lr"]]

    assert {trial.config["lr"] for trial in select(sweep(tmp_path / "runs", GRID, score))} == {0.2}


def test_one_that_lost_half_its_seeds_does_not_win(tmp_path, capsys):
    def score(config):
        return None if (config["lr"], config["seed"]) == (0.3, 1) else 100 * config["lr"]

    assert {trial.config["lr"] for trial in select(sweep(tmp_path / "runs", GRID, score))} == {0.2}
    assert "passed over" in "".join(warnings(capsys))


def test_no_winner_is_written_that_the_runs_do_not_support(tmp_path, capsys):
    lagging = sweep(tmp_path / "a", GRID, lambda config: config["lr"] if config["env"] != ASTERIX else None)
    assert "no configuration has finished every game (Asterix)" in refusal(lagging, capsys)
    assert {trial.config["lr"] for trial in select(lagging, "env!=asterix")} == {0.3}
    assert "all 3 configurations score the same" in refusal(
        sweep(tmp_path / "b", GRID, lambda _: 1.0), capsys
    )
    write(tmp_path / "c", spec(), [], "diverged", 1)
    assert "diverged" in refusal(tmp_path / "c", capsys)
    write(tmp_path / "d", spec(lr=0.1), level(spec(), 9.0))
    write(tmp_path / "d", spec(lr=0.2))
    assert "don't show what was earned" in refusal(tmp_path / "d", capsys)


def test_variants_that_differ_only_in_environment_are_kept_apart(tmp_path):
    write(tmp_path / "runs", spec(variant="good"), level(spec(), 5.0))
    write(tmp_path / "runs", spec(variant="worse", env=ASTERIX), state="failed", step=0)
    assert {(trial.variant, trial.config["env"]) for trial in select(tmp_path / "runs")} == {
        ("good", BREAKOUT)
    }


def test_an_easier_task_is_no_winner_and_each_is_confirmed(tmp_path):
    space = """
base: {agent: stream_q, steps: 1000, env: gym/FrozenLake-v1}
grid: {lr: [0.1, 0.2], env_args.is_slippery: [true, false]}
"""
    runs = sweep(tmp_path / "runs", space, lambda c: c["lr"] + (not c["env_args.is_slippery"]))
    found = {(trial.config["lr"], trial.config["env_args.is_slippery"]) for trial in select(runs)}
    assert found == {(0.2, True), (0.2, False)}


def test_the_current_code_is_chosen_unless_the_old_is_asked_for(tmp_path, capsys):
    code, runs = tmp_path / "net.py", tmp_path / "runs"
    references = []
    for day, (version, score) in enumerate([("old", 9.0), ("new", 1.0)], 1):
        code.write_text(
            f"def make(observation_shape, outputs):\n    raise NotImplementedError('{version}')\n"
        )
        trial = spec(network=f"{code}:make")
        RunFolder.create(runs).add([trial])
        write(runs, trial, level(trial, score), record={"attempts": [attempt(day=day)]})
        references.append(trial.config["network"])
    assert {trial.config["network"] for trial in select(runs)} == {references[1]}
    assert f"add network={references[0]}" in capsys.readouterr().out
    assert {trial.config["network"] for trial in select(runs, f"network={references[0]}", "--force")} == {
        references[0]
    }


@pytest.mark.parametrize("differs", ["observations", "name of the algorithm"])
def test_what_differs_only_between_games_splits_no_configuration(tmp_path, monkeypatch, differs):
    monkeypatch.setattr(
        "streamrl.analysis.sources._aliases", lambda: {"stream_q gym/CartPole-v1": ["a", "z"]}
    )
    first = {"attempts": [attempt(code="z")]}
    if differs == "observations":
        first = {"protocol": PROTOCOL | {"observations": "6x48x48 uint8"}}
    envs = {"gym/CartPole-v1": first, "gym/Acrobot-v1": None}
    for env, record in envs.items():
        for lr in 0.1, 0.2:
            write(tmp_path / "runs", spec(env=env, lr=lr), level(spec(), lr), record=record)
    assert {(t.config["env"], t.config["lr"]) for t in select(tmp_path / "runs")} == {(e, 0.2) for e in envs}


def test_evaluated_runs_do_not_compete_with_others(tmp_path):
    write(tmp_path / "runs", spec(lr=0.1), level(spec(), 2.0))
    write(tmp_path / "runs", spec(lr=0.2, eval_every=1000), level(spec(), 1.0), evaluations=[(1000, 0, 9.0)])
    found = {(trial.variant, trial.config["lr"]) for trial in select(tmp_path / "runs")}
    assert found == {("stream_q", 0.1), ("stream_q_evaluated", 0.2)}


def test_fewer_environments_do_not_win_by_their_longer_unfinished_episodes(tmp_path, capsys):
    for count, rate in (2, 0.5), (8, 1.0):
        so_far = {
            "step": [1024],
            "unfinished_return": [rate * 1024 / count],
            "unfinished_length": [1024 / count],
        }
        write(tmp_path / "runs", spec("ppo", steps=1024, num_envs=count), telemetry=so_far)
    assert "num_envs decides" in refusal(tmp_path / "runs", capsys)


def test_a_winner_that_was_given_few_seeds_is_named(tmp_path, capsys):
    for lr, seed in (0.1, 0), (0.1, 1), (0.2, 0):
        write(tmp_path / "runs", spec(lr=lr, seed=seed), level(spec(), lr))
    select(tmp_path / "runs")
    assert "the winner has only 1 run" in "".join(warnings(capsys))
