import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import streamrl

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


@pytest.mark.slow
def test_the_tutorial_leads_from_a_rule_to_a_labelled_figure_and_a_video(tmp_path):
    """Its files and commands, as they stand but for a twentieth of the steps."""
    text = re.sub(r"(\d+)_000\b", lambda steps: str(int(steps[1]) * 50), PAGE.read_text())
    for name, content in re.findall(r"(?ms)^`(\w+\.\w+)` [^\n]*\n\n```\w+\n(.*?)```", text):
        (tmp_path / name).write_text(content)
    commands = "".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=environment, check=True)

    tuned, confirmed = (streamrl.load_results(tmp_path / "runs" / name) for name in ("tune", "confirm"))
    assert tuned["state"].value_counts().to_dict() == {"pruned": 12, "done": 4}
    assert set(confirmed["state"]) == {"done"}
    assert not set(confirmed["seed"]) & set(tuned["seed"])
    assert len(json.loads((tmp_path / "figures" / "summary.json").read_text())["configurations"]) == 2
    assert any(r"Sign Q($\lambda$)" in table.read_text() for table in tmp_path.glob("figures/tables/*.tex"))
    with Image.open(tmp_path / "figures" / "figures" / "curves.png") as figure:
        assert figure.width == pytest.approx(3.25 * 300, abs=2)
    videos = list(tmp_path.glob("runs/confirm/videos/*.gif"))
    assert len(videos) == len(confirmed) // 2
    with Image.open(videos[0]) as video:
        assert video.n_frames > 1
