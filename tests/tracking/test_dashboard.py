import json
from dataclasses import replace

from streamrl.cli.main import main
from streamrl.tracking.content import group, history
from tests.tracking.helpers import TELEMETRY, begin, train, trial


def saved_panels(server):
    (view,) = server.views.values()
    sections = json.loads(view["spec"])["section"]["panelBankConfig"]["sections"]
    return {section["name"]: [panel["config"] for panel in section["panels"]] for section in sections}


def test_a_group_is_one_configuration_across_seeds_and_games(folder):
    same = [trial(), trial(seed=1), trial(env="minatar/asterix"), trial(checkpoint_seconds=5)]
    others = [trial(eps=0.123), trial(eps=0.12301), trial(gamma=0.9), trial(agent="stream_q")]
    folder.add(same + others)
    assert len({group(folder.trial(spec.id)) for spec in same}) == 1
    assert len({group(record) for record in folder.trials()}) == 5
    assert "eps=0.123" in group(folder.trial(others[0].id))


def test_other_arguments_have_a_curve_of_their_own_and_other_algorithms_a_group(folder):
    for seed, given in enumerate([{}, {"env_args.sticky_actions": 0.5}]):
        train(folder, trial(seed=seed, **given))
    plain, sticky = folder.trials()
    assert [*history(plain)[100]] != [*history(sticky)[100]]
    edited = replace(plain, attempts=[plain.attempts[0] | {"versions": {"code": "1"}}])
    assert group(plain) != group(edited)


def test_every_panel_shows_something_that_the_mirror_sends(server, folder, capsys):
    for env in ("minatar/breakout", "atari/pong"):
        for eps in (1e-4, 1e-2):
            train(folder, trial(env=env, eps=eps))
    train(folder, trial(agent="stream_q", kappa=2))
    with folder.writer(trial(agent="stream_q", kappa=3)) as writer:
        begin(writer)
        writer.append("episodes", [(1000, 1.0, 1000)])
        columns = (*TELEMETRY, "sharpness", "grad_norm/actor.dense1")
        writer.append("telemetry", [(1000, 9.0, 1, 1.0, 2.0, 3.0, 4.0)], columns)
        writer.commit(state="done", step=1000)
    assert main(["sync", str(folder.path), "--wandb", "study"]) == 0
    assert main(["dashboard", str(folder.path)]) == 0
    assert "/lab/study?nw=" in capsys.readouterr().out

    sections = saved_panels(server)
    logged = {key for run in server.runs.values() for row in run.history for key in row}
    assert [panel["chartTitle"] for panel in sections["Training return"]] == ["Pong", "Breakout"]
    assert [panel["chartTitle"] for panel in sections["Norms by layer"]] == ["grad_norm/actor.dense1"]
    assert "sharpness" in [panel["chartTitle"] for panel in sections["Telemetry"]]
    for panel in sections["Training return"] + sections["Telemetry"] + sections["Norms by layer"]:
        assert {panel["xAxis"], *panel["metrics"]} <= logged
        assert (panel["groupBy"], panel["groupAgg"]) == ("group", "mean")
    assert sections["Telemetry"][0]["metrics"] == ["telemetry/grad_norm"]

    against = {panel.get("xAxis") or panel["groupBy"]: panel for panel in sections["Score against settings"]}
    numeric = {f"config:{key}.value" for key in ("beta0", "eps", "lr", "lam", "kappa")}
    assert against.keys() == numeric | {"adam_reset.value", "trace_reset.value"}
    assert against["config:eps.value"]["xAxisLogScale"]
    assert against["config:eps.value"]["yAxis"] == "summary:normalised_score"
    assert all("normalised_score" in run.summary for run in server.runs.values())


def test_it_can_be_made_before_any_trial_has_started(server, folder):
    folder.add([trial(agent="ppo", env="gym/CartPole-v1", steps=100_000, eval_every=50_000)])
    assert main(["dashboard", str(folder.path), "--wandb", "team/study"]) == 0
    sections = saved_panels(server)
    assert sections["Evaluation return"][0]["metrics"] == ["evaluation/gym_CartPole-v1"]
    assert ["telemetry/update_norm"] in [panel["metrics"] for panel in sections["Telemetry"]]
    assert sections["Score against settings"][0]["yAxis"] == "summary:score"
    assert server.views["0"]["entityName"] == "team"


def test_failures_are_messages(server, folder, monkeypatch, capsys):
    command = ["dashboard", str(folder.path)]
    assert main(command) == 2
    assert "no trials" in capsys.readouterr().err
    folder.add([trial()])
    server.fault = lambda operation: 403 if operation == "UpsertView2" else None
    assert main(command) == 1
    assert "Forbidden" in capsys.readouterr().err
    monkeypatch.setenv("WANDB_MODE", "offline")
    assert main(command) == 2
    assert "offline" in capsys.readouterr().err
