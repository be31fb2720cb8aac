import copy
import csv
import runpy
from pathlib import Path

import pytest

from streamrl.cli.main import main
from streamrl.envs.families import SUITES, title
from streamrl.errors import BadInput
from streamrl.shipped import shipped
from streamrl.spaces import load_space, resolve

SPACE = """\
name: eps_by_lr
base: {agent: stream_c51, steps: 12_500_000}
envs: atari5_star
seeds: 3
grid:
  eps: [1e-3, 1e-2, 1e-1]
variants:
  slow: {lr: 2.2e-5}
  fast: {lr: 1e-4, beta0: 0.9}
"""
BREAKOUT = {"agent": "stream_dqn", "env": "minatar/breakout"}


@pytest.fixture
def trials(tmp_path):
    def load(text=SPACE, *overrides, encoding="utf-8"):
        (tmp_path / "space.yaml").write_bytes(text.encode(encoding))
        return load_space(tmp_path / "space.yaml", overrides).trials()

    return load


def ids(specs):
    return {spec.id for spec in specs}


def test_a_space_is_every_combination_and_the_command_line_wins(trials):
    assert len(ids(trials())) == 5 * 3 * 3 * 2
    configs = [spec.config for spec in trials(SPACE, "seeds=7", "steps=1e5", "grid.eps=[0.1,1]", "lr=0.5")]
    assert len(configs) == 5 * 7 * 2 * 2
    assert {(c["steps"], c["lr"], c["explore_steps"]) for c in configs} == {(100_000, 0.5, 5000)}
    assert {(c["eps"], c["beta0"]) for c in configs} == {(0.1, 0.9), (1, 0.9), (0.1, 0.999), (1, 0.999)}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SPACE.replace("\n", "\r\n"), "utf-8-sig"),
        (SPACE, "utf-16"),
        ("# A title\n\n" + SPACE.replace("\n", "  \n\n"), "utf-8"),
        (SPACE.upper(), "utf-8"),
        (SPACE.replace("1e-3, 1e-2, 1e-1", "0.1, '0.010', 1.0E-03").replace("12_500_000", "1.25e7"), "utf-8"),
        (
            SPACE.replace(
                "atari5_star",
                "[atari/QBert, atari/Phoenix, atari/amidar, atari/battlezone, ATARI/NameThisGame]",
            ),
            "utf-8",
        ),
    ],
)
def test_however_a_space_is_typed_or_saved_its_trials_are_the_same(trials, text, encoding):
    assert ids(trials(text, encoding=encoding)) == ids(trials())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" eps:", " epz:", "line 6: unknown setting 'epz'. Did you mean 'eps'"),
        (" eps:", " kappa:", "line 6: stream_c51 has no setting 'kappa'"),
        ("beta0", "beta1", "line 9: beta1 is not a setting: the two papers disagree"),
        ("stream_c51", "stream_c52", "line 2: unknown agent 'stream_c52'. Did you mean 'stream_c51'"),
        (
            "atari5_star",
            "[atari/pongg]",
            "line 3: unknown environment 'atari/pongg'. Did you mean 'atari/pong'",
        ),
        ("atari5_star", "craftax/classic", "stream_c51 can't train on craftax/classic"),
        ("seeds:", "seed:", "line 4: unknown section 'seed'. Did you mean 'seeds'"),
        (" eps:", " seed:", "line 5: duplicate key 'seed': seeds gives it too"),
        ("stream_c51", "rule.py", "line 2: say what to take from that file: rule.py:NAME"),
        ("0.9}", "1}", "line 9: beta0 must be at least 0 and below 1"),
        ("1e-2", ".nan", "line 6: eps must be a number"),
        ("1e-2", "inf", "line 6: eps must be finite"),
        ("12_500_000", "1.5", "line 2: steps must be a whole number"),
        ("seeds: 3", "seeds: 3\nSeeds: 4", "line 5: duplicate key 'Seeds'"),
        ("[1e-3, 1e-2, 1e-1]", "[]", "line 6: the grid of eps is empty"),
        ("  eps: [1e-3, 1e-2, 1e-1]\n", "", "line 5: the grid is empty"),
        ("seeds: 3", "seeds: 100000", "3,000,000 trials; the limit is 100,000"),
        ("  eps", "\teps", "line 6: not valid YAML"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, capsys, old, new, message):
    (tmp_path / "space.yaml").write_text(SPACE.replace(old, new))
    assert main(["sweep", str(tmp_path / "space.yaml"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_ranges_and_draws(trials):
    def values(text):
        return [
            spec.config["eps"]
            for spec in trials(SPACE, "seeds=1", "env=atari/pong", "variants=slow", f"grid.eps={text}")
        ]

    assert values("{log: [1e-5, 1e-2], points: 4}") == [1e-5, 1e-4, 1e-3, 1e-2]
    draws = values("{log: [1e-5, 1e-1], draws: 40}")
    assert values("{log: [1e-5, 1e-1], draws: 5}") == draws[:5]
    assert min(draws) >= 1e-5 and 10 < sum(x < 1e-3 for x in draws) < 30 and max(draws) <= 0.1


def test_cells_that_differ_only_in_a_switched_off_setting_run_once(trials):
    grid = "grid.adam_reset=[none,rel]", "grid.adam_reset_every=[10,100,1000]"
    assert len(trials(SPACE, *grid)) == 4 * len(trials())


def test_pinned_defaults_outlast_an_upgrade():
    pinned = copy.deepcopy(resolve(BREAKOUT).pins)
    pinned["stream_dqn"]["minatar"]["lr"] = 0.125
    assert resolve(BREAKOUT, pinned).id == resolve(BREAKOUT | {"lr": 0.125}).id
    del pinned["stream_dqn"]["minatar"]["sparsity"]
    assert resolve(BREAKOUT | {"sparsity": 0.9}, pinned).id == resolve(BREAKOUT, pinned).id
    assert resolve(BREAKOUT | {"sparsity": 0.5}, pinned).id != resolve(BREAKOUT, pinned).id


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        ("stream_dqn", {"lr": 2.2e-6, "eps": 0.01, "beta0": 0.999, "beta2": 0.999}),
        ("stream_c51", {"lr": 4.6e-5, "eps": 0.01, "beta0": 0.999, "beta2": 0.999, "atoms": 200}),
        ("stream_q", {"lr": 1.0, "lam": 0.8, "kappa": 2.0}),
        ("adaptive_q", {"lr": 4.6e-4, "eps": 0.1, "lam": 0.8}),
    ],
)
def test_atari_defaults_are_table_2(agent, expected):
    shared = {"gamma": 0.99, "explore_start": 1.0, "explore_end": 0.01, "explore_steps": 2_500_000}
    assert (expected | shared).items() <= resolve({"agent": agent, "env": "atari/pong"}).config.items()


def test_every_shipped_space_loads():
    counts = {
        path.stem: len(load_space(path.stem).trials()) for path in shipped("tune_spaces").glob("*.yaml")
    }
    assert (counts["minatar_main"], counts["atari55_main"]) == (4 * 5 * 9, 4 * 55 * 7)
    with pytest.raises(BadInput, match="Did you mean 'quickstart'"):
        load_space("quikstart")


def test_asadi12_is_the_papers(reference):
    rows = csv.DictReader((reference / "asadi12.csv").read_text().splitlines())
    assert {row["game"] for row in rows} == {title(env) for env in SUITES["asadi12"]}


def test_the_docs_tables_are_the_settings():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "settings_tables.py"))
    assert script["page"]() == script["PAGE"].read_text(), "run scripts/settings_tables.py"


def test_a_short_dqn_run_still_learns():
    dqn = {"agent": "dqn", "env": "atari/pong"}
    given = ({}, {"steps": 1000}, {"steps": 1000, "learning_starts": 1000})
    assert [resolve(dqn | more).config["learning_starts"] for more in given] == [80_000, 500, 1000]


def test_minatar_main_has_the_minatar_defaults():
    for spec in load_space("minatar_main", ["seeds=1"]).trials():
        plain = {key: spec.config[key] for key in ("agent", "env", "hidden", "eval_every")}
        assert resolve(plain).id == spec.id
