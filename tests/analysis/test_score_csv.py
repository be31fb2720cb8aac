"""Score CSVs, as people save them."""

import random

import pytest

from streamrl.analysis.caveats import caveats
from streamrl.analysis.score_csv import read_scores
from streamrl.analysis.sources import load
from streamrl.errors import BadInput
from tests.analysis.folders import level, report, spec, write

HEADER = "agent,game,run,score\n"
PLAIN = HEADER + "DQN,MsPacman,0,1234.5\nDQN,MsPacman,1,-7.25\n"


def read(tmp_path, text):
    path = tmp_path / "scores.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(c.method, run.task, run.seed, run.score) for c in read_scores(path) for run in c.runs]


@pytest.mark.slow
def test_dopamines_scores_give_the_published_iqms_however_they_are_saved(reference, tmp_path):
    source = reference / "dopamine_atari200m_runs.csv"
    aggregates = report(tmp_path / "report", source)["aggregates"]
    iqms = {agent: aggregates[agent]["iqm"][0] for agent in ("C51", "Rainbow", "IQN")}
    assert iqms == pytest.approx({"C51": 1.2765, "Rainbow": 1.6926, "IQN": 1.7566}, abs=5e-5)
    assert {"atari5_median", "atari10_median"} <= aggregates["IQN"].keys()

    draw = random.Random(0)
    spellings = [str.lower, str.upper, "ALE/{}-v5".format, "atari/{}".format]
    rows = [line.split(",") for line in source.read_text().splitlines()[1:]]
    draw.shuffle(rows)
    lines = [f"{a};{draw.choice(spellings)(game)};{run};{x.replace('.', ',')}" for a, game, run, x in rows]
    saved = tmp_path / "saved.csv"
    saved.write_bytes("\r\n".join(["Agent;Game;Run;Score", *lines]).encode("utf-8-sig"))
    (benchmark,) = load([saved])
    again = {c.label: {k: list(v) for k, v in benchmark.estimates(c).items()} for c in benchmark.ranked}
    assert again == aggregates


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeffAgent;Game;Run;Score\r\nDQN;Ms. Pac-Man;0;1234,5\r\nDQN;ms_pacman;1;-7,25\r\n",
        "agent;game;run;score\nDQN;MsPacman;0;1.234,5\nDQN;MsPacman;1;−7,25\n",
        "score\trun\tgame\tagent\tnote\n1234.5\t0\tMsPacman\tDQN\tx\n-7.25\t1\tMsPacman\tDQN\n",
        'Title,,,\n\nagent, game, run, score\n,,,\nDQN, MsPacman, 0.0, "1,234.5"\nDQN,MsPacman,01,-725e-2',
        PLAIN.replace("\n", "\r"),
        PLAIN.replace("run", "Seed"),
        "agent,game,seed,run,score\nDQN,MsPacman,7,0,1234.5\nDQN,MsPacman,8,1,-7.25\n",
    ],
)
def test_a_file_as_it_is_really_saved(tmp_path, text):
    game = "atari/ms_pacman"
    assert read(tmp_path, text) == [("DQN", game, "0", 1234.5), ("DQN", game, "1", -7.25)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "DQN,Pongg,0,1", "line 4: unknown game 'Pongg'. Did you mean 'Pong'"),
        (PLAIN + "DQN,ms pacman,1.0,3", "line 4: run 1 of DQN on MsPacman is repeated from line 3"),
        (PLAIN + "dqn,Pong,0,3", "'dqn' is spelled 'DQN' on line 2"),
        (PLAIN + "ＤＱＮ.,Pong,0,3", "is spelled 'DQN' on line 2"),
        (PLAIN + "DQN\0,Pong,0,3", "line 4: agent .* has a control character"),
        (PLAIN + "DQN,Pong,0,inf", "score 'inf' is not a finite number"),
        (PLAIN + "DQN,Pong,0,1e999", "not a finite number"),
        (PLAIN + "DQN,Pong,0,3,5", "line 4 has more cells"),
        (PLAIN + "Mean,,,3", "line 4 has no game"),
        (HEADER + 'DQN,Pong,0,"1,234"', "could mark decimals or thousands"),
        ("agent;game;run;score\nDQN;Pong;0;1.234", "could mark decimals or thousands"),
        ("agent,game,score\nDQN,Pong,1", "no column run"),
        (HEADER, "no rows"),
        ("", "no column agent"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        pytest.param(PLAIN + " " * 21 * 2**20, "larger than 20 MB", id="large"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, text)


def test_a_run_that_one_game_lacks_is_missing(tmp_path):
    rows = [f"A,{game},{run},1" for game in ("Pong", "Alien", "Hero") for run in range(3)]
    (tmp_path / "a.csv").write_text(HEADER + "\n".join(["A,Pong,0,", *rows[1:-1]]))
    (c,) = read_scores(tmp_path / "a.csv")
    missing = [(run.task, run.seed) for run in c.runs if run.outcome == "missing"]
    assert missing == [("atari/pong", "0"), ("atari/hero", "2")]


def test_beside_minatar_a_bare_breakout_is_not_taken_for_ataris(tmp_path):
    write(tmp_path / "runs", spec(), level(spec(), 1.0))
    (tmp_path / "a.csv").write_text(HEADER + "A,Breakout,0,400")
    with pytest.raises(BadInput, match="minatar/Breakout or atari/Breakout"):
        load([tmp_path / "runs", tmp_path / "a.csv"])


def rows(scores, header=HEADER):
    return header + "".join(f"A,{game},0,{score}\n" for game, score in scores.items())


def test_bare_names_with_minatars_scores_need_their_family(tmp_path):
    scores = {"asterix": 15, "freeway": 50, "space_invaders": 45}
    with pytest.raises(BadInput, match=r"both MinAtar and Atari. Name the column minatar_game or atari_game"):
        read(tmp_path, rows(scores))
    for family in ("minatar", "atari"):
        found = read(tmp_path, rows(scores, f"agent,{family}_game,run,score\n"))
        assert [task for _, task, *_ in found] == [f"{family}/{game}" for game in scores]
    assert read(tmp_path, rows({"Breakout": 400, "Seaquest": 5000}))[0][1] == "atari/breakout"


@pytest.mark.parametrize(
    "scores",
    [
        {"Alien": 1.5, "Pong": 1.2},
        {"Breakout": 1.5, "Pong": 1.2},
        {"Alien": 150.0, "Pong": 120.0},
        {"Hopper-v5": 0.6, "Ant-v5": 0.3},
        {"minatar/space_invaders": 0.9, "minatar/breakout": 1.1},
    ],
)
def test_scores_that_look_normalised_need_their_scale(tmp_path, scores):
    with pytest.raises(BadInput, match=r"look already normalised.*normalised_score.*raw_score"):
        read(tmp_path, rows(scores))
    assert [run[3] for run in read(tmp_path, rows(scores, "agent,game,run,raw score\n"))] == [
        *scores.values()
    ]
    read(tmp_path, rows(scores, "agent,game,run,normalized_score\n"))
    (benchmark,) = load([tmp_path / "scores.csv"])
    assert benchmark.value[benchmark.ranked[0]] == pytest.approx(sum(scores.values()) / 2)


def test_ales_versions_are_kept_apart_and_a_protocols_spellings_are_not(tmp_path):
    text = "A,BreakoutNoFrameskip-v4,0,400,\nA,ALE/Breakout-v5,1,100,\n"
    text += "B,Pong,0,1,no\xa0sticky\nB,Pong,1,2,No sticky "
    (tmp_path / "a.csv").write_text("agent,game,run,score,protocol\n" + text)
    found = [(c.method, c.protocol["stated"], len(c.runs)) for c in read_scores(tmp_path / "a.csv")]
    assert found == [("A", "NoFrameskip-v4", 1), ("A", "v5", 1), ("B", "No sticky", 2)]


def test_a_game_outside_atari57_is_named_and_not_ranked(tmp_path):
    (tmp_path / "a.csv").write_text(rows({"AirRaid": 8000, "Pong": 14.6}))
    (benchmark,) = load([tmp_path / "a.csv"])
    assert (benchmark.games, list(benchmark.value.values())) == (["atari/pong"], [1])
    assert "Outside Atari-57, so with no human score and not ranked: AirRaid." in caveats(benchmark)


def test_percentages_are_not_taken_for_multiples_of_the_reference(tmp_path):
    scores = {"Alien": 50.0, "Pong": 100.0, "Boxing": 150.0}
    with pytest.raises(BadInput, match="normalised_score_percent"):
        read(tmp_path, rows(scores, "agent,game,run,normalised_score\n"))
    for header in "Normalized score (%)", "normalised_score_percent":
        assert read(tmp_path, rows(scores, f"agent,game,run,{header}\n"))[1][3] == pytest.approx(14.6)


def test_minatars_ids_without_their_namespace_are_not_taken_for_ataris(tmp_path):
    with pytest.raises(BadInput, match="both MinAtar and Atari"):
        read(tmp_path, rows({"Breakout-v1": 12, "Freeway-v1": 50}))
