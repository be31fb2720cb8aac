"""The cost of a space, scaled up from probes of a few of its trials."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from streamrl.agents.table import is_batched, scratch_bytes
from streamrl.envs.families import family_of
from streamrl.settings import Config, Value
from streamrl.speed.probe import cost, workload

_STREAMING_PROBES, _BATCHED_PROBES = 12, 2  # the most for a space; each group of trials gets one at least
_PLAYING = 0.5  # the cost of an evaluation's step, as a share of a training step's
_TELEMETRY_ROW_BYTES, _RECORD_BYTES = 200, 10_000


@dataclass
class Estimate:
    core_hours: float = 0.0
    gpu_hours: float = 0.0  # with one trial to a GPU
    gpu_timed: bool = True  # if not, those are the hours that the trials take on a core
    longest_trial_hours: float = 0.0
    disk_bytes: int = 0  # once all have finished
    running_trial_bytes: int = 0  # the most that one holds in checkpoints and replay
    untimed: list[str] = field(default_factory=list)  # why some trials are left out


def estimate(configs: Sequence[Config], planned: Sequence[int] | None = None) -> Estimate:
    """`planned` are the steps that each will take, if halving stops some early."""
    if planned is not None:
        configs = [config | {"steps": steps} for config, steps in zip(configs, planned, strict=True)]
    groups: dict[tuple[Value, str], dict[str, list[Config]]] = defaultdict(lambda: defaultdict(list))
    for config in configs:
        groups[config["agent"], family_of(str(config["env"])).name][workload(config)].append(config)
    total = Estimate()
    for group, workloads in groups.items():
        examples = {key: alike[0] for key, alike in workloads.items()}
        most = _BATCHED_PROBES if is_batched({"agent": group[0]}) else _STREAMING_PROBES
        chosen = random.Random(repr(group)).sample(
            list(examples), min(len(examples), max(1, most // len(groups)))
        )
        probed = {key: cost(_on_this_machine(examples[key])) for key in chosen}
        for key, alike in workloads.items():
            costs = [probed[key]] if key in probed else list(probed.values())
            seconds, table = fmean(c.seconds_per_step for c in costs), fmean(c.bytes_per_step for c in costs)
            final, checkpoint = fmean(c.final_bytes for c in costs), max(c.checkpoint_bytes for c in costs)
            for config in alike:
                steps = int(config["steps"])
                evaluations = steps // int(config["eval_every"]) if config["eval_every"] else 0
                played = (
                    evaluations * int(config.get("eval_episodes", 0)) * fmean(c.episode_steps for c in costs)
                )
                _add_time(total, config, (steps + _PLAYING * played) * seconds / 3600, costs[0].on_gpu)
                telemetry = steps // int(config["log_every"]) * _TELEMETRY_ROW_BYTES
                total.disk_bytes += round(final + checkpoint + steps * table + telemetry + _RECORD_BYTES)
                replay = scratch_bytes(config)
                total.running_trial_bytes = max(total.running_trial_bytes, 2 * checkpoint + replay)
    return total


def _on_this_machine(config: Config) -> Config:
    return config | {"device": "auto"} if config.get("device") == "cuda" else config


def _add_time(total: Estimate, config: Config, hours: float, on_gpu: bool) -> None:
    total.core_hours += hours
    total.longest_trial_hours = max(total.longest_trial_hours, hours)
    if config.get("device", "cpu") != "cpu":
        total.gpu_hours += hours
        total.gpu_timed &= on_gpu
