"""`streamrl report`, from a folder to its files."""

import csv
import re
import subprocess
import sys

import numpy as np
import pytest

from streamrl.analysis import sensitivity
from streamrl.analysis.budgets import Budget, tuning_budgets
from streamrl.analysis.cells import inert
from streamrl.analysis.figures import periods, settings
from streamrl.analysis.sources import load
from streamrl.analysis.style import Style
from streamrl.cli.main import main
from streamrl.records import RunFolder
from tests.analysis.folders import ASTERIX, BREAKOUT, level, raw, report, spec, sweep, write

GRID = """
base: {agent: stream_c51, steps: 1000}
envs: [minatar/breakout, minatar/asterix]
seeds: 2
grid: {eps: [0.001, 0.1], lr: [1e-5, 1e-4, 1e-3]}
"""


def graded(config):
    return raw(config["env"], 10 * config["eps"] + 1000 * config["lr"])


def table(out, name):
    with (out / "tables" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def figures(out):
    return {path.stem for path in out.glob("figures/*.png")}


@pytest.mark.slow
def test_a_grid_gives_every_figure_on_one_self_contained_page(tmp_path):
    out = tmp_path / "out"
    summary = report(out, sweep(tmp_path / "runs", GRID, graded))
    assert summary["aggregates"]["stream_c51 lr=1e-4 eps=0.1"]["iqm"] == pytest.approx([1.1] * 3)
    assert summary["benchmarks"]["minatar"]["tuning_budgets"] == {
        "stream_c51": {"configurations": 6, "runs": 24, "steps": 24_000}
    }
    scores = {"aggregates", "improvement", "performance_profile"}
    assert figures(out) == scores | {"curves", "curves_by_game", "sensitivity", "eps_by_lr_stream_c51"}
    assert {path.stem for path in out.glob("figures/*.pdf")} == figures(out)
    assert {path.stem for path in out.glob("tables/*.tex")} == {
        path.stem for path in out.glob("tables/*.csv")
    }

    page = (out / "index.html").read_text()
    sources = re.findall(r'src="(.{22})', page)
    assert sources == ["data:image/png;base64,"] * len(figures(out))
    assert all((out / link).is_file() for link in re.findall(r'<a href="([^#"]+)"', page))

    (theirs,) = load([out / "tables" / "scores.csv"])
    assert {c.label: list(theirs.estimates(c)["iqm"]) for c in theirs.ranked} == {
        label: estimates["iqm"] for label, estimates in summary["aggregates"].items()
    }


def test_eps_by_lr_draws_each_cell_and_the_iqm_over_step_sizes(tmp_path):
    (benchmark,) = load([sweep(tmp_path / "runs", GRID, graded)])
    (plot,) = settings.eps_by_lr(benchmark, Style())
    (ax,) = plot.figure.axes
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([0.02, 0.11, 1.01, 1.01, 1.1, 2.0])
    assert ax.lines[-1].get_ydata() == pytest.approx([(0.02 + 0.11 + 1.01) / 3, (1.01 + 1.1 + 2) / 3])
    assert [found.key for found in sensitivity.by_setting(benchmark)] == ["lr", "eps"]


def test_a_cell_that_two_variants_share_shows_in_both_their_sweeps(tmp_path):
    space = """
base: {agent: stream_c51, steps: 1000, eps: 0.1, beta0: 0.999}
envs: [minatar/breakout]
variants:
  by_beta0: {grid: {beta0: [0, 0.9, 0.999]}}
  by_eps: {grid: {eps: [0.001, 0.01, 0.1]}}
"""
    sweeps = sensitivity.by_setting(*load([sweep(tmp_path / "runs", space, graded)]))
    assert [[level.value for level in found.levels] for found in sweeps] == [
        [0, 0.9, 0.999],
        [0.001, 0.01, 0.1],
    ]


@pytest.mark.parametrize("reset", ["none", "rel", "mr"])
def test_the_period_figures_model_is_what_adam_does_after_such_a_jump(tmp_path, reset):
    m, v, sizes = (0.0, 0.0, []) if reset == "mr" else (1.0, 1.0, [])
    for t in range(1, 17):
        m, v = 0.9 * m + 0.1 * 3, 0.999 * v + 0.001 * 9
        sizes.append(m / v**0.5 * (1 if reset == "none" else (1 - 0.999**t) ** 0.5 / (1 - 0.9**t)))
    rows = [(10, t, 1, 3.0 if t < 15 else 1.0, 7 * size, size) for t, size in enumerate(sizes)]
    write(tmp_path, spec("ppo", steps=100_000, adam_reset=reset), profile=rows)
    (plot,) = periods.stationary_period(*load([tmp_path]), Style())
    gradient, update, _ = plot.figure.axes
    assert gradient.texts[0].get_text() == "k = 3.00"
    assert update.lines[-1].get_ydata() == pytest.approx(7 * np.array(sizes))


def test_every_run_that_is_not_done_is_named_with_its_treatment(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    ends = [("done", 1000), ("diverged", 500), ("failed", 500), ("interrupted", 500), ("pending", 0)]
    for seed, (state, step) in enumerate(ends):
        write(
            runs,
            spec(seed=seed),
            level(spec(), raw(BREAKOUT, 1), step),
            state,
            step,
            {"error": "No memory\nat"},
        )
    summary = report(out, runs)
    assert summary["aggregates"]["stream_q"]["mean"][0] == pytest.approx(0.5)
    named = summary["configurations"]["stream_q"]["exceptions"]
    assert [run["outcome"] for run in named] == ["diverged", "failed", "short", "missing"]
    page = (out / "index.html").read_text()
    for run in named:
        assert run["treatment"] in page
        assert f"Breakout seed {run['seed']}" in page
    assert "No memory" in page
    (counts,) = table(out, "methods")
    assert [counts[name] for name in ("Runs", "Done", "Diverged", "Failed", "Short", "Missing")] == [
        *"511111"
    ]


def test_an_unfinished_sweep_shows_what_it_has_and_a_later_report_replaces_it(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    RunFolder.create(runs).add([spec(), spec(env=ASTERIX)])
    assert report(out, runs)["aggregates"] == {}
    assert figures(out) == set()
    for env in (BREAKOUT, ASTERIX):
        write(runs, spec(env=env), level(spec(), 1.0, 500), "interrupted", 500)
    assert report(out, runs)["aggregates"] == {}
    assert figures(out) == {"curves", "curves_by_game"}

    (out / "figures" / "mine.png").write_text("mine")
    (tmp_path / "a.csv").write_text("agent,game,run,score\nA,Pong,0,1\n")
    report(out, tmp_path / "a.csv")
    assert figures(out) == {"mine"}


def test_scores_from_elsewhere_are_compared_on_the_shared_games_and_labelled(tmp_path):
    runs, out, published = tmp_path / "runs", tmp_path / "out", tmp_path / "published.csv"
    for env, score in (("atari/pong", 0.5), ("atari/hero", 9)):
        write(runs, spec(env=env), level(spec(), raw(env, score)), record={"protocol": {"sticky": False}})
    published.write_text("agent,game,run,score,protocol\nDQN,Pong,0,14.6,sticky\nDQN,Alien,0,0,sticky\n")
    for lr in (0.1, 0.2):
        write(tmp_path / "tuning", spec(env="atari/pong", lr=lr, steps=100))
    summary = report(out, runs, published, "--tuning", tmp_path / "tuning")
    iqms = {name: found["iqm"][0] for name, found in summary["aggregates"].items()}
    assert iqms == pytest.approx({"stream_q": 4.75, "DQN": (1 - 227.8 / 6899.9) / 2}, abs=1e-4)
    shared = summary["benchmarks"]["atari_3"]
    assert (shared["games"], shared["ranking"], shared["ranked_by"]) == (
        ["atari/pong"],
        ["DQN", "stream_q"],
        [1, 0.5],
    )
    assert "Compared on 1 game: Pong." in (out / "index.html").read_text()
    assert [(row["Source"], row["Protocol"]) for row in table(out, "protocols")] == [
        ("runs", "sticky=false"),
        ("published.csv", "sticky"),
    ]
    budgets = [row["Tuning budget"] for row in table(out, "methods")]
    assert budgets == ["2 configurations, 2 runs, 200 steps", "not recorded"]


def test_one_name_for_two_agents_is_two_methods_with_their_own_budgets(tmp_path):
    for folder, agent, lr in [("a", "ppo", 0.1), ("b", "dqn", 0.1), ("tuning", "dqn", 0.2)]:
        write(tmp_path / folder, spec(agent, variant="adam", lr=lr), level(spec(), 1.0))
    (tmp_path / "a.csv").write_text("agent,game,run,score\nadam,minatar/breakout,0,1\n")
    tuning = RunFolder.open(tmp_path / "tuning").trials()
    (both,) = load([tmp_path / "a", tmp_path / "b"])
    assert {c.label for c in both.ranked} == {"ppo adam", "dqn adam"}
    assert tuning_budgets(both, tuning) == {"dqn adam": Budget(1, 1, 1000)}
    assert tuning_budgets(*load([tmp_path / "a", tmp_path / "a.csv"]), tuning) == {}


def test_counts_that_differ_by_one_are_swept(tmp_path):
    for every in (2, 3):
        trial = spec("dqn", steps=100_000, train_every=every)
        write(tmp_path, trial, level(trial, every))
    assert [found.key for found in sensitivity.by_setting(*load([tmp_path]))] == ["train_every"]


def test_each_family_has_a_section_and_craftax_its_achievements(tmp_path):
    runs, out = tmp_path / "runs", tmp_path / "out"
    write(runs, spec(), level(spec(), 1.0))
    write(runs, spec("ppo", "craftax/classic", steps=1_000_000), [(950_000, 1.0, 1), (990_000, 2.0, 2)])
    assert report(out, runs)["benchmarks"].keys() == {"minatar", "craftax"}
    assert {"minatar_curves", "craftax_achievements"} <= figures(out)
    assert table(out, "craftax_achievements")[0]["ppo"] == "50.0"


def test_a_users_text_stays_text(tmp_path):
    names = ["<script>alert(1)</script>", "=1+1", r"$\input{x}$ 5% & _", "'+x"]
    rows = [f"{inert(name)},Pong,{run},{run + place}" for place, name in enumerate(names) for run in range(2)]
    (tmp_path / "a.csv").write_text("\n".join(["agent,game,run,score", *rows]))
    out = tmp_path / "out"
    assert report(out, tmp_path / "a.csv")["aggregates"].keys() == set(names)
    assert "<script" not in (out / "index.html").read_text()
    assert {c.label for c in load([out / "tables" / "scores.csv"])[0].ranked} == set(names)
    assert table(out, "aggregates")[2]["Configuration"] == "'=1+1"
    assert r"\$\textbackslash{}input\{x\}\$ 5\% \& \_" in (out / "tables" / "aggregates.tex").read_text()


@pytest.mark.slow
def test_another_process_with_no_wandb_ray_torch_or_pickle_writes_the_same_bytes(tmp_path):
    for seed in range(3):
        write(tmp_path / "runs", spec(seed=seed), level(spec(), seed**2))
    files = report(tmp_path / "a", tmp_path / "runs")["files"]
    script = (
        "import sys; sys.meta_path.insert(0, type('Absent', (), {'find_spec': lambda name, *_:"
        " sys.exit(name) if name in ('wandb', 'ray', 'torch') else None}));"
        "sys.addaudithook(lambda event, about: event == 'pickle.find_class' and sys.exit(str(about)));"
        "from streamrl.cli.main import main; sys.exit(main())"
    )
    subprocess.run([sys.executable, "-c", script, "report", "runs", "--out", "b"], cwd=tmp_path, check=True)
    for name in files:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes(), name


def test_bad_input_is_refused_and_loses_nothing(tmp_path, capsys):
    scores, page = tmp_path / "a.csv", tmp_path / "index.html"
    scores.write_text("agent,game,run,score\nA,Pong,0,1\n")
    page.write_text("mine")
    for words, message in [
        ([scores, "--out", tmp_path], "not from an earlier report"),
        ([scores, "--out", page], "can't write"),
        ([scores], "--out is needed"),
        ([tmp_path / "absent", "--out", tmp_path / "out"], "there is no run folder or score CSV"),
        ([tmp_path], "not a run folder"),
    ]:
        assert main(["report", *map(str, words)]) == 2
        assert message in capsys.readouterr().err
    assert sorted(tmp_path.iterdir()) == [scores, page]
    assert page.read_text() == "mine"
