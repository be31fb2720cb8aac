"""Whatever a user gives is used or refused, and the advice that comes with a refusal is right."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from streamrl import BadInput
from streamrl.cli.main import main
from streamrl.errors import nearest
from streamrl.records import RunFolder
from streamrl.settings.env_args import env_args_of, stored
from streamrl.spaces import Halving, load_space, parse_overrides, resolve, resolve_alone, typed
from streamrl.spaces.yaml_file import parse_yaml

BASE = "base: {agent: stream_dqn, env: minatar/breakout, steps: 9000}\n"


@pytest.fixture
def space(tmp_path):
    def load(text, *overrides):
        (tmp_path / "space.yaml").write_text(text)
        return load_space(tmp_path / "space.yaml", overrides)

    return load


def alone(words):
    return resolve_alone(parse_overrides(f"env=minatar/breakout {words}".split()))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("agent=stream_dqn adam_reset_every=1000", "adam_reset_every has no effect with adam_reset=none"),
        ("agent=ppo eval_episodes=3", "eval_episodes has no effect with eval_every=0"),
        ("agent=ppo steps=2048 eval_every=5000", "eval_every has no effect"),
        ("agent=dqn polyak_rate=0.1", "no effect with target_update=hard"),
        ("agent=ppo n_steps=8", "'rollout_steps'"),
        ("agent=ppo ent_coef=0", "'entropy_weight'"),
        ("agent=ppo clip_coef=0.1", "'ppo_clip'"),
        ("agent=ppo batch_size=64", "'minibatches'"),
        ("agent=dqn tau=0.1", "'polyak_rate', with target_update=polyak"),
        ("agent=stream_q vf_coef=0.1", "which stream_q lacks"),
        ("agent=stream_q env_arg.sticky_actions=0", "'env_args.sticky_actions'"),
        ("agent=stream_q env_args.sticky=0", "sticky_actions"),
        ("agent=stream_q probe=gap", "probe must be FILE.py:name"),
        ("agent=stream_q start_from=nowhere", "Give a finished trial's DIR/trials/ID"),
        ("agent=stream_dqn beta0=${beta2} beta2=${beta0}", "from each other"),
    ],
)
def test_one_trials_refusals(words, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        alone(words)


def test_a_time_out_past_gymnasiums_own_is_refused():
    given = {"agent": "stream_q", "env": "gym/CartPole-v1", "max_episode_steps": 1000}
    with pytest.raises(BadInput, match="times out at 500 steps"):
        resolve_alone(given)
    assert resolve_alone(given | {"env_args.max_episode_steps": 2000}).config["max_episode_steps"] == 1000


@pytest.mark.parametrize(
    "name", ["n_steps", "tau", "torch_deterministic", "capture_video", "momentum", "wandb", "max_grad"]
)
def test_no_far_name_is_suggested(name):
    with pytest.raises(BadInput) as refusal:
        alone(f"agent=stream_q {name}=1")
    assert "Did you mean" not in str(refusal.value)
    assert nearest("atari/airraid", ["atari/riverraid", "atari/alien"]) is None


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        ("grid: {adam_reset_every: [1, 2]}", [], "line 2: adam_reset_every has no effect"),
        ("variants: {a: {adam_reset: rel}, b: {adam_reset_every: 5}}", [], "adam_reset_every has no effect"),
        ("grid: {log_every: [1, 2]}", [], "can't be swept"),
        ("", ["lr=0.1", "grid.lr=[1,2]"], "lr and grid.lr both set lr"),
        ("variants: {a: {}, b: {}}", ["variants.b.lr=1", "variants=a"], "leaves b out"),
        ("halving: {first: 1000}", [], "still exploring: explore_steps is 1,800"),
        ("halving: {first: 9000}", [], "would cut nothing"),
        ("halving: {first: 2000, keep: 1}", [], "line 2: halving.keep must be at least 2"),
        ("halving: {frist: 2000}", [], "Did you mean 'first'"),
        ("halving: {first: 2000}", ["agent=dqn"], "before dqn has learned"),
    ],
)
def test_a_spaces_refusals(space, text, overrides, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        space(BASE + text, *overrides).trials()


def test_a_setting_that_the_user_did_not_give_to_this_command_is_not_refused(space, tmp_path):
    text = BASE + "grid: {adam_reset_every: [1, 2]}\nvariants: {a: {adam_reset: rel}, b: {}}"
    chosen = space(text, "variants=b")
    assert space(chosen.to_yaml()).trials() == chosen.trials()
    folder = RunFolder.create(tmp_path / "run")
    (folder.path / "spaces").mkdir()
    (folder.path / "spaces/old.yaml").write_text(BASE + "grid: {adam_reset_every: [1, 2]}")
    assert len(load_space(folder.path / "spaces/old.yaml").trials()) == 1
    assert load_space("minatar_main", ["eval_every=0", "seeds=1"]).trials()


def test_halving_is_kept_overridden_and_planned(space, tmp_path, capsys):
    text = BASE + "grid: {lr: {log: [1e-5, 1e-2], points: 9}}\nhalving: {first: 2e3}"
    assert space(space(text).to_yaml()).halving == Halving(2000, 3)
    assert space(text, "halving.keep=2").halving.rungs(9000) == [2000, 4000, 8000]
    assert space(text, "halving=none").halving is None
    assert main(["plan", str(tmp_path / "space.yaml"), "--count-only"]) == 0
    said = capsys.readouterr().out
    assert f"{6 * 2000 + 2 * 6000 + 9000:,} steps" in said and "explore_steps follows steps" in said


def test_arguments_are_typed_as_written_and_survive_being_kept(space):
    text = """
base:
  agent: stream_q
  env: gym/FrozenLake-v1
  env_args: {desc: [SF, "01"], map_name: 4x4, success_rate: 5e-1, reward_schedule: [1, -0.5, .inf]}
grid:
  env_args.is_slippery: [no, true, "no", null]
"""
    specs = space(text).trials()
    fixed = {"desc": ["SF", "01"], "map_name": "4x4", "success_rate": 0.5}
    fixed["reward_schedule"] = [1, -0.5, float("inf")]
    assert [typed(s.config).env_args for s in specs] == [
        fixed | {"is_slippery": v} for v in (False, True, "no", None)
    ]
    assert space(space(text).to_yaml()).trials() == specs
    assert [resolve(spec.config) for spec in specs] == specs
    assert parse_overrides(["ENV_ARGS.N=3"]) == {"env_args.N": "3"}
    assert alone("agent=ppo env_args.sticky_actions=0.1").id == alone("agent=ppo").id


ARGUMENTS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text('a1.e -[]"nul', max_size=5),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None)
@given(st.lists(ARGUMENTS, max_size=3))
def test_any_argument_reads_back_from_a_config_and_from_a_written_space(value):
    once = stored("env_args.x", value)
    assert env_args_of({"env_args.x": once}) == {"x": value}
    assert stored("env_args.x", parse_yaml(yaml.safe_dump({"x": once}))["x"]) == once
