"""Scores of runs that were really trained."""

import re
from pathlib import Path

import pytest

from streamrl.analysis.frames import load_results
from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.spaces import load_space
from streamrl.tracking import content

BALANCE = """
import gymnasium

class Balance(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.tilt = 0
        return 0, {}

    def step(self, action):
        self.tilt = max(0, self.tilt + (1 if action else -1))
        return self.tilt, 1.0, self.tilt == 4, False, {}
"""


@pytest.mark.slow
def test_a_policy_that_never_falls_wins_with_one_score_everywhere(tmp_path, capsys):
    (tmp_path / "balance.py").write_text(BALANCE)
    runs, printed = tmp_path / "runs", []
    for lr in (1e-7, 1e-2):
        words = ["agent=ppo", f"env=gym/{tmp_path}/balance.py:Balance", "steps=4000", f"lr={lr}"]
        assert main(["train", *words, "--out", str(runs)]) == 0
        printed.append(float(re.search(r"Mean return (\S+)", capsys.readouterr().out)[1]))
    frame = load_results(runs).sort_values("lr")
    assert frame["score"].tolist() == pytest.approx(printed, rel=1e-3)
    records = RunFolder.open(runs).trials(frame["trial"])
    assert [content.summary(record, {})["score"] for record in records] == frame["score"].tolist()

    # Each step pays 1, so the eight episodes in progress hold all the steps that no finished one does.
    episodes = records[1].table("episodes")
    assert episodes["step"].max() < 3600
    assert frame["score"].iloc[1] == (records[1].step - episodes["length"].sum()) / 8
    assert main(["select", str(runs), "--out", str(tmp_path / "confirm.yaml")]) == 0
    assert {trial.config["lr"] for trial in load_space(tmp_path / "confirm.yaml").trials()} == {1e-2}


def test_a_folder_from_the_first_release_is_scored():
    frame = load_results(Path(__file__).parents[1] / "records" / "format-1").set_index("trial")
    assert frame["score"].notna().equals(frame["state"].isin(["done", "diverged"]))
    episodes = load_results(Path(frame["path"].iloc[0]).parents[1], table="episodes", where={"agent": "ppo"})
    assert frame["score"]["ce68f831dca2"] == episodes["return"][episodes["step"] > 360].mean()
