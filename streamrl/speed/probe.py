"""What one trial costs here, from a moment of real training. Results are kept by machine and version."""

import hashlib
import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import platformdirs

from streamrl.errors import BadInput
from streamrl.records import tables
from streamrl.records.files import read_json, write_json
from streamrl.settings import Config
from streamrl.trial.algorithm import source_digest
from streamrl.trial.learner import Learner, Row, make_learner, prepare
from streamrl.trial.preflight import refusing_what_memory_cant_hold
from streamrl.trial.provenance import cpu_name, versions

# Settings that change what is learned, but not how long a step takes.
_FREE = {
    *("seed", "steps", "gamma", "lr", "eps", "lam", "kappa", "beta0", "beta2", "loss", "trace_reset"),
    *("adam_reset", "adam_reset_every", "explore_steps", "eval_every", "eval_episodes", "eval_explore"),
    *("gae_lambda", "max_grad_norm", "log_every", "checkpoint_seconds", "learning_starts", "buffer_size"),
    *("stall_seconds", "start_from", "probe"),
}
_SECONDS = 0.25


@dataclass(frozen=True)
class Cost:
    seconds_per_step: float
    on_gpu: bool
    episode_steps: float
    bytes_per_step: float  # of the episodes table
    final_bytes: int
    checkpoint_bytes: int


def workload(config: Config) -> str:
    """Equal for trials whose steps cost the same."""
    return json.dumps({key: value for key, value in config.items() if key not in _FREE}, sort_keys=True)


def cost(config: Config) -> Cost:
    machine = (
        cpu_name(),
        source_digest(str(config["agent"])),
        sorted(versions().items()),
        Path("/dev/nvidiactl").exists(),
    )
    key = hashlib.sha256(repr((workload(config), machine)).encode()).hexdigest()[:20]
    path = platformdirs.user_cache_path("streamrl") / f"cost-{key}.json"
    with suppress(OSError):
        if kept := read_json(path):
            return Cost(**kept)
    measured = measure(config)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, asdict(measured))
    return measured


def measure(config: Config) -> Cost:
    # Learning from the first step, too slowly to diverge, on one core.
    steady = {"steps": 10**9, "lr": 1e-9, "learning_starts": 0, "buffer_size": 10_000, "threads": 1}
    config = config | {key: value for key, value in steady.items() if key in config}
    rollout_steps, minibatches = int(config.get("rollout_steps", 1)), int(config.get("minibatches", 1))
    if minibatches > 1 and rollout_steps % minibatches == 0:  # the same updates for each step, sooner
        config |= {"rollout_steps": rollout_steps // minibatches, "minibatches": 1}
    with (
        prepare(config),
        refusing_what_memory_cant_hold(config),
        tempfile.TemporaryDirectory() as scratch,
        closing(make_learner(config, Path(scratch))) as learner,
    ):
        on_gpu = str(getattr(learner, "device", "cpu")).startswith("cuda")
        clock = time.perf_counter if on_gpu else time.process_time  # a busy login node adds no CPU time
        _train(learner, clock, _SECONDS / 4)
        steps, seconds, episodes = _train(learner, clock, _SECONDS)
        if not steps:
            raise BadInput(f"{config['agent']} on {config['env']} diverges at once, so it can't be timed")
        length = fmean(row[2] for row in episodes) if episodes else learner.step
        late_rows = tables.encode((10**7, *row[1:]) for row in episodes)
        return Cost(
            seconds / steps,
            on_gpu,
            length,
            len(late_rows) / steps,
            _bytes(learner.final()),
            _bytes(learner.state()),
        )


def _train(learner: Learner, clock: Callable[[], float], seconds: float) -> tuple[int, float, list[Row]]:
    start, began, episodes = learner.step, clock(), []
    while learner.step == start or clock() - began < seconds:
        episodes += learner.advance(learner.step + 16 + (learner.step - start) // 8)
        if learner.diverged:
            break
    return learner.step - start, clock() - began, episodes


def _bytes(content: object) -> int:
    import torch

    file = io.BytesIO()
    torch.save(content, file)
    return file.tell()
