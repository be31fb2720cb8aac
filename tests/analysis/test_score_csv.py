"""Score CSVs, as people save them."""

import random

import pytest

from streamrl.analysis.score_csv import read_scores
from streamrl.analysis.sources import load
from streamrl.errors import BadInput
from tests.analysis.folders import level, report, spec, write

HEADER = "agent,game,run,score\n"
PLAIN = HEADER + "DQN,MsPacman,0,1234.5\nDQN,MsPacman,1,-7.25\n"


def read(tmp_path, text):
    path = tmp_path / "scores.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return [(c.method, run.env, run.seed, run.score) for c in read_scores(path) for run in c.runs]


def test_dopamines_scores_give_the_published_iqms_however_they_are_saved(reference, tmp_path):
    source = reference / "dopamine_atari200m_runs.csv"
    aggregates = report(tmp_path / "report", source)["aggregates"]
    iqms = {agent: aggregates[agent]["iqm"][0] for agent in ("C51", "Rainbow", "IQN")}
    assert iqms == pytest.approx({"C51": 1.2765, "Rainbow": 1.6926, "IQN": 1.7566}, abs=5e-5)
    assert {"atari5_median", "atari10_median"} <= aggregates["IQN"].keys()

    draw = random.Random(0)
    spellings = [str.lower, str.upper, "ALE/{}-v5".format, "{}NoFrameskip-v4".format, "atari/{}".format]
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
    missing = [(run.env, run.seed) for run in c.runs if run.outcome == "missing"]
    assert missing == [("atari/pong", "0"), ("atari/hero", "2")]


def test_beside_minatar_a_bare_breakout_is_not_taken_for_ataris(tmp_path):
    write(tmp_path / "runs", spec(), level(spec(), 1.0))
    (tmp_path / "a.csv").write_text(HEADER + "A,Breakout,0,1")
    with pytest.raises(BadInput, match="minatar/Breakout or atari/Breakout"):
        load([tmp_path / "runs", tmp_path / "a.csv"])
