"""Finds the cases in which today's training code gives a release's results, so that reports may pool the two.

    python scripts/same_algorithm.py REVISION

Run it after the last change to the training code before a release, with the previous release as REVISION. It
trains each case briefly under both, and rewrites streamrl/trial/unchanged.json. A case is unchanged if every
episode and evaluation is the same, and the weights differ by no more than another CPU's rounding would.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

from streamrl import load_final
from streamrl.records import RunFolder, TrialRecord
from streamrl.trial.algorithm import UNCHANGED, case_of, source_digest

ROOT = Path(__file__).parents[1]
ENVS = {"minatar/seaquest": 1024, "gym/CartPole-v1": 1024, "atari/breakout": 256}  # with their steps
# Each agent runs at its defaults, and then with these.
AGENTS = {
    "stream_q": "trace_reset=episode normalise_rewards=false",
    "adaptive_q": "trace_reset=watkins_and_variance",
    "q_lambda": "normalise_observations=false",
    "stream_dqn": "adam_reset=rel adam_reset_every=50 loss=mse",
    "stream_c51": "adam_reset=mr adam_reset_every=50",
    "stream_qr": "huber=0.5",
    f"{ROOT}/examples/own_rule.py:CautiousQ": "lam=0.5",
    "ppo": "adam_reset=rel num_envs=2 rollout_steps=32",
    "dqn": "adam_reset=mr target_update=polyak target_every=50",
}
TRAIN = (
    "import json, sys; from streamrl.cli.main import main; [main(words) for words in json.load(sys.stdin)]"
)


def train(code: Path, out: Path) -> list[list[TrialRecord]]:
    commands = [
        f"train agent={agent} env={env} steps={steps} hidden=32 max_episode_steps=100 {others}".split()
        for agent, changed in AGENTS.items()
        for env, steps in ENVS.items()
        for others in ("eval_every=50% eval_episodes=1", changed)
    ]
    folders = [out / str(number) for number in range(len(commands))]
    words = json.dumps(
        [[*command, f"--out={folder}"] for command, folder in zip(commands, folders, strict=True)]
    )
    out.mkdir()
    environment = os.environ | {"PYTHONPATH": str(code)}
    quiet = subprocess.DEVNULL
    subprocess.run(
        [sys.executable, "-c", TRAIN],
        input=words.encode(),
        cwd=out,
        env=environment,
        stdout=quiet,
        check=True,
    )
    return [RunFolder.open(folder).trials() for folder in folders]


def difference(old: TrialRecord, new: TrialRecord) -> str | None:
    for table in ("episodes", "evaluations"):
        if not old.table(table).equals(new.table(table)):
            return f"its {table} differ"
    before, after = (
        torch.cat([weights.flatten() for weights in load_final(record.path)["network"].values()])
        for record in (old, new)
    )
    is_close = before.shape == after.shape and (before - after).norm() <= 1e-4 * before.norm()
    return None if is_close else "its weights differ"


def main(revision: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        archive = subprocess.check_output(["git", "archive", revision, "streamrl"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=work, check=True)
        unchanged, changed = {}, {}
        for [old], [new] in zip(train(work, work / "old"), train(ROOT, work / "new"), strict=True):
            case = case_of(new.config)
            unchanged[case] = [source_digest(str(new.config["agent"])), old.versions["code"]]
            if how := difference(old, new):
                changed[case] = how
    kept = {case: names for case, names in unchanged.items() if case not in changed}
    UNCHANGED.write_text(
        "{\n" + ",\n".join(f" {json.dumps(c)}: {json.dumps(n)}" for c, n in kept.items()) + "\n}\n"
    )
    print(f"{len(kept)} of {len(unchanged)} cases are unchanged.")
    for case, how in changed.items():
        print(f"{case}: {how}")


if __name__ == "__main__":
    main(sys.argv[1])
