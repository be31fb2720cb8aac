"""A run's score, and its configuration's place, depend only on the runs being ranked."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl.analysis.budgets import Budget
from streamrl.analysis.caveats import caveats
from streamrl.analysis.filters import Filter
from streamrl.analysis.sources import load
from streamrl.analysis.summary import summary
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from tests.analysis.folders import ASTERIX, BREAKOUT, attempt, level, raw, spec, write

CARTPOLE, ACROBOT = "gym/CartPole-v1", "gym/Acrobot-v1"


def scores_csv(path, agents):
    rows = [
        f"{agent},{game},{run},{score}"
        for agent, games in agents.items()
        for game, scores in games.items()
        for run, score in enumerate(scores)
    ]
    path.write_text("\n".join(["agent,game,run,score", *rows]))
    return path


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each is one method's, and has a copy. They differ in their games, and in how their runs ended."""
    root = tmp_path_factory.mktemp("sources")
    plans = {
        "wide": [(BREAKOUT, 4.0), (ASTERIX, 7.0)],
        "narrow": [(BREAKOUT, 90.0)],
        "cart": [(CARTPOLE, 400.0)],
        "control": [(CARTPOLE, 20.0), (ACROBOT, -90.0)],
    }
    for place, (name, games) in enumerate(plans.items(), 1):
        for env, score in games:
            trials = [spec(env=env, seed=seed, lr=place, variant=name) for seed in range(3)]
            write(root / name, trials[0], level(trials[0], score))
            write(root / name, trials[1], level(trials[1], score + 1, until=300))
            write(root / name, trials[2], level(trials[2], score, until=20), "diverged", 20)
    scores_csv(root / "a.csv", {"a": {BREAKOUT: [9, 8], ASTERIX: [1, 2]}})
    scores_csv(root / "b.csv", {"b": {CARTPOLE: [500, 9], "gym/MountainCar-v0": [-1000, -200]}})
    paths = sorted(root.iterdir())
    for path in paths:
        (shutil.copytree if path.is_dir() else shutil.copy)(path, path.with_stem(f"{path.stem}_copy"))
    return paths


def results(paths):
    """Each run's raw and normalised score, and the IQM of each method on each set of games."""
    found = {}
    for b in load(paths):
        for c in b.ranked:
            found |= {(c.method, run.task, run.seed): run.score for run in c.runs}
            if b.has_scale:
                found[c.method, *b.games] = b.value[c], [game.tolist() for game in b.scores(c)]
    return found


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=12)
@given(data=st.data())
def test_adding_reordering_or_copying_sources_changes_no_other_score(sources, data):
    chosen = data.draw(st.lists(st.sampled_from(sources), min_size=1, max_size=4, unique=True))
    copies = [path.with_stem(f"{path.stem}_copy") for path in chosen if data.draw(st.booleans())]
    together = results(data.draw(st.permutations(chosen + copies)))
    assert together == results(chosen)
    alone = results(chosen[:1])
    lost = alone.keys() - together.keys()
    assert all(alone[key] == together[key] for key in alone.keys() - lost)
    # Only a published table is ever ranked on other games than its own, and then on a run folder's.
    assert not any(isinstance(key[-1], int) or key[-1].isdigit() for key in lost)
    assert not lost or chosen[0].suffix == ".csv" or chosen[0].name == "control"


def test_with_no_common_scale_a_third_agent_does_not_turn_the_first_two_round(tmp_path):
    agents = {
        "A": {CARTPOLE: [500, 499, 498], ACROBOT: [-110, -111, -101]},
        "B": {CARTPOLE: [400, 399, 398], ACROBOT: [-100, -101, -102]},
        "C": {CARTPOLE: [20, 19, 18], ACROBOT: [-105, -104, -103]},
    }
    for names in ("AB", "ABC"):
        main, acrobot, cartpole = load(
            [scores_csv(tmp_path / "a.csv", {name: agents[name] for name in names})]
        )
        assert [c.label for c in main.ranked] == [*names]
        assert next(iter(main.improvements.values())).point == pytest.approx((1 + 1.5 / 9) / 2)
        assert summary([main, acrobot, cartpole], {})["aggregates"]["A"] == {}
        assert [(b.ranked[0].label, b.value[b.ranked[0]]) for b in (acrobot, cartpole)] == [
            ("B", -101),
            ("A", 499),
        ]


def test_a_finished_copy_counts_whatever_the_order_and_the_conflict_is_named(tmp_path):
    write(tmp_path / "a", spec(), level(spec(), 1.0), "interrupted", 1000)
    write(tmp_path / "b", spec(), level(spec(), 2.0), record={"attempts": [attempt(day=2)]})
    write(tmp_path / "c", spec(), level(spec(), 3.0), record={"attempts": [attempt(day=3)]})
    for order in ("abc", "cba", "bca"):
        (benchmark,) = load([tmp_path / name for name in order])
        assert [run.score for c in benchmark.configurations for run in c.runs] == [2]
        assert (
            f"Copies of trial {spec().id} differ: the copy in {tmp_path}/b (done at step 1,000) counts,"
            f" and not that in {tmp_path}/c (done at step 1,000), with other returns"
            f" and {tmp_path}/a (interrupted at step 1,000)."
        ) in caveats(benchmark)


def test_inexact_resumes_and_changes_of_algorithm_are_counted_and_named(tmp_path):
    attempts = [attempt(), attempt(100, exact=False), attempt(200), attempt(300, exact=False)]
    write(tmp_path, spec(), level(spec(), 1.0), record={"attempts": attempts})
    write(tmp_path, spec(seed=1), level(spec(), 1.0), record={"attempts": [attempt(code="b")]})
    said = "\n".join(caveats(*load([tmp_path])))
    assert "2 inexact resumes in 1 run" in said
    assert "training code for stream_q changed between runs (algorithm=a, b)" in said


def test_a_lengthened_trials_first_steps_count_once_and_a_branch_is_named(tmp_path):
    short, long = spec(steps=1000), spec(steps=3000)
    write(tmp_path, short, level(short, 1.0))
    write(tmp_path, long, level(long, 2.0), record={"continued_from": [short.id, 1000]})
    assert Budget.of(RunFolder.open(tmp_path).trials()).steps == 3000
    branch = spec(seed=1)
    write(tmp_path, branch, level(short, 3.0), record={"config": branch.config | {"start_from": "parent"}})
    said = "\n".join(caveats(*load([tmp_path])))
    assert "1 run continued a shorter one" in said
    assert "1 run began from a trained agent (start_from=parent)" in said
    assert load([tmp_path])[0].ranked[0].label == "stream_q steps=1000 start_from=parent"


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    root = tmp_path_factory.mktemp("grid")
    for env in (BREAKOUT, ASTERIX):
        write(root, spec(env=env), level(spec(), raw(env, 1)))
        for eps in (0.001, 1 / 3):
            write(root, spec("stream_c51", env, eps=eps), level(spec(), raw(env, eps)))
    return root


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        ("agent=stream_q", 2),
        ("agent!=stream_q env=Breakout", 2),
        ("env=minatar/breakout,asterix", 6),
        ("envs=minatar agent=stream_q agent=stream_c51", 6),
        ("eps=1e-3", 4),  # stream_q has no ε, and stays
        ("eps=[0.333333] method=stream_c51", 2),
    ],
)
def test_filters(grid, filters, count):
    (benchmark,) = load([grid], list(map(Filter.parse, filters.split())))
    assert sum(len(c.runs) for c in benchmark.configurations) == count


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ("epz=1", "Did you mean 'eps'"),
        ("eps=0.001,0.002", "no run has eps=0.002. There are: 0.333333, 1e-3"),
        ("agent!=ppo", "no run has agent=ppo"),
        ("agent=stream_q method=stream_c51", "no run passes"),
        ("eps=", "not a filter"),
    ],
)
def test_a_filter_that_chooses_nothing_is_refused(grid, filters, message):
    with pytest.raises(BadInput, match=message):
        load([grid], list(map(Filter.parse, filters.split())))
