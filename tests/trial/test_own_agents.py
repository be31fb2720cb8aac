"""Users' agents, rules and networks through resumes, evaluation, longer runs and branches."""

from contextlib import closing
from pathlib import Path

import pytest
import torch

from streamrl import load_agent, load_final
from streamrl.errors import BadInput
from streamrl.records import RunFolder
from streamrl.spaces import resolve, resolve_alone
from streamrl.trial.learner import make_learner
from streamrl.trial.loop import Trial
from streamrl.trial.resuming import from_step_0

SOURCE = Path(__file__).with_name("own_agents.py").read_text()


@pytest.fixture
def own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(SOURCE)


def spec_of(**given):
    return resolve({"env": "gym/CartPole-v1", "steps": 40, "log_every": 40} | given)


def run(out, stops=(), **given):
    folder = RunFolder.create(Path(out).absolute())
    for until in (*stops, None):
        with Trial(folder, spec_of(**given), until=until) as trial:
            while not (trial.finished or trial.paused):
                trial.advance()
    return trial.record


def begun(**given):
    return closing(from_step_0(spec_of(**given).config, Path("scratch"), make_learner).learner)


def assert_same(one, other):
    torch.testing.assert_close(*(load_final(r.path)["network"] for r in (one, other)), rtol=0, atol=0)


@pytest.mark.parametrize(
    "given",
    [
        {"agent": "own.py:Plain"},
        {"agent": "own.py:Hooked"},
        {"agent": "own.py:OwnCounter"},
        {"agent": "own.py:Nested"},
        {"agent": "q_lambda", "network": "own.py:warming"},
    ],
    ids=str,
)
def test_stops_evaluation_and_telemetry_change_no_training(own, given):
    watched = run("watched", (10, 25), log_every=9, eval_every=16, eval_episodes=1, **given)
    assert_same(run("plain", **given), watched)


@pytest.mark.parametrize(
    ("name", "goes_on"), [("Plain", True), ("Scheduled", False), ("Constant", True), ("Annealed", False)]
)
def test_a_longer_run_is_the_whole_one_even_if_the_code_reads_steps(own, name, goes_on):
    given = {"agent": f"own.py:{name}"} | ({"explore_steps": 5} if name in ("Constant", "Annealed") else {})
    run("twice", steps=20, **given)
    longer = run("twice", **given)
    assert_same(longer, run("once", **given))
    assert bool(longer.continued_from) == goes_on


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Reinforce", "graph"),
        ("OwnDiscount", "overwrites the setting gamma"),
        ("OwnPeriod", "can't call a setting 'log_every'"),
    ],
)
def test_what_would_be_lost_or_ignored_is_refused(own, name, message):
    with pytest.raises(BadInput, match=message):
        run("out", agent=f"own.py:{name}", gamma=0.5, max_episode_steps=5)


def test_a_setting_that_a_rule_never_reads_is_refused(own):
    given = {"agent": "own.py:Unbounded", "env": "gym/CartPole-v1", "lr": 0.1, "hidden": 8}
    assert resolve_alone(given).config["lr"] == 0.1
    with pytest.raises(BadInput, match="kappa has no effect"):
        resolve_alone(given | {"kappa": 5})


def test_an_agent_within_an_agent_follows_the_trial(own):
    with begun(agent="own.py:Nested", seed=3, gamma=0.5) as learner:
        settings = learner._agent._agent.inner.settings
    assert (settings.seed, settings.gamma, settings.steps) == (3, 0.5, 40)


@pytest.mark.parametrize("name", ["Plain", "Scheduled"])
def test_a_branch_takes_loose_weights_and_every_optimiser_even_after_an_edit(own, name):
    source = run("source", agent="own.py:Plain")
    trained = load_agent(source.path)._learner._agent._agent
    Path("own.py").write_text(SOURCE + "# edited\n")
    with begun(agent=f"own.py:{name}", lr=0.5, start_from=source.path) as learner:
        agent = learner._agent._agent
    assert agent.scale.tolist() == trained.scale.tolist() != [1, 1]
    states = (one.optimizers[0].state_dict()["state"] for one in (agent, trained))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert agent.optimizers[0].param_groups[0]["lr"] == 0.5


def test_a_branch_takes_the_optimiser_of_an_agent_within(own):
    source = run("source", agent="own.py:Nested")
    with begun(agent="own.py:Nested", start_from=source.path) as learner:
        states = [
            one._agent._agent.inner._core.final() for one in (learner, load_agent(source.path)._learner)
        ]
    torch.testing.assert_close(*(state["optimizer"]["q"]["weights"] for state in states), rtol=0, atol=0)


@pytest.mark.parametrize("agent", [{"agent": "q_lambda"}, {"agent": "ppo", "rollout_steps": 5}], ids=str)
def test_a_branch_to_another_network_has_its_own_code_and_the_sources_tensors(own, agent):
    source = run("source", network="own.py:little_dropout", **agent)
    with begun(network="own.py:much_dropout", seed=1, start_from=source.path, **agent) as learner:
        (network,) = learner.networks.values()
    assert network.drop.p == 0.5
    assert torch.equal(network.projection, load_agent(source.path).network.projection)
