import json

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.speed import probe


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda _: tmp_path / "cache")

    def command(words):
        assert main([*words.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return command


def test_plan_scales_its_probes_to_the_whole_space(run, monkeypatch):
    probed = []

    def measure(config):
        probed.append(config)
        return probe.Cost(1e-3 if config["agent"] == "stream_q" else 2e-3, False, 2000, 0.5, 1000, 3000)

    monkeypatch.setattr(probe, "measure", measure)
    plan = run("plan atari55_main")
    assert (plan["trials"], len(plan["configs"]), len(probed)) == (1540, 1540, 12)
    assert plan["core_hours"] == pytest.approx(55 * 7 * (50e6 + 100 * 10 * 2000 / 2) * 7e-3 / 3600)
    assert plan["disk_bytes"] == pytest.approx(1540 * 25e6, rel=0.01)
    assert (plan["gpu_hours"], plan["running_trial_bytes"]) == (0, 6000)
    assert run("plan atari55_main seeds=14")["core_hours"] == pytest.approx(2 * plan["core_hours"])
    assert len(probed) == 12

    plan = run("plan dqn_atari10")
    assert plan["gpu_hours"] == plan["core_hours"] == pytest.approx(plan["steps"] * 2e-3 / 3600)
    assert not plan["gpu_timed"]
    assert 7e9 < plan["running_trial_bytes"] < 8e9


def test_plan_foresees_a_real_trials_id_and_size(run, tmp_path):
    plan = run("plan quickstart agent=stream_q env=minatar/breakout seeds=1 steps=2000")
    main(["train", "agent=stream_q", "env=minatar/breakout", "steps=2000", "--out", str(tmp_path / "out")])
    (record,) = RunFolder.open(tmp_path / "out").trials()
    assert (plan["ids"], plan["configs"]) == ([record.id], [record.config])
    assert plan["disk_bytes"] == pytest.approx(sum(f.stat().st_size for f in record.path.iterdir()), rel=0.1)
    assert plan["core_hours"] > 0


def test_bench_times_every_interface(run):
    (row,) = run("bench agent=stream_q env=minatar/asterix hidden=20 --seconds 0.05")["results"]
    assert [row.pop(key) for key in ("agent", "env", "hidden")] == ["stream_q", "minatar/asterix", 20]
    assert row.keys() == {"train", "early", "late", "sweep", "python", "eager"}
    assert all(0 < speed < 1e7 for speed in row.values())
