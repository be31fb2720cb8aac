"""Finding out before anything starts that trials can't run."""

import errno
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from streamrl import user_code
from streamrl.envs.families import family_of
from streamrl.errors import BadInput
from streamrl.settings import Config
from streamrl.spaces import check_runnable, task_of, typed
from streamrl.trial.history import Totals, telemetry
from streamrl.trial.learner import make_learner, shrunk
from streamrl.trial.resuming import from_step_0

# What decides whether the parts of a trial fit together.
_PARTS = ("agent", "network", "optimizer", "probe", "start_from", "adam_reset", "anneal_lr")
_SIZES = ("hidden", "layer_norm", "atoms", "quantiles", "normalise_observations", "time_feature")


def preflight(configs: Sequence[Config]) -> None:
    """Raises BadInput for an environment that can't be made, or for parts that don't fit together."""
    check_runnable(configs)
    examples = {}
    for config in configs:
        task = task_of(config)
        family = family_of(task.env)
        if "start_from" in config:
            examples[task, *map(config.get, _PARTS + _SIZES)] = config
        elif user_code.named_in(config) or family.continuous(task):
            # Atari's games all have one shape of observation.
            examples["atari" if family.name == "atari" else task.env, *map(config.get, _PARTS)] = config
    for config in examples.values():
        try:
            with refusing_what_memory_cant_hold(config):
                _take_a_step(config)
        except BadInput:
            raise
        except Exception as error:
            parts = [name.partition("@")[0] for name in user_code.named_in(config)] or [str(config["env"])]
            raise user_code.blamed(error, f"the first step with {' and '.join(parts)} failed") from error


@contextmanager
def refusing_what_memory_cant_hold(config: Config) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        is_torchs = "can't allocate memory" in str(error) or "out of memory" in str(error)
        if not (isinstance(error, MemoryError) or is_torchs or getattr(error, "errno", 0) == errno.ENOMEM):
            raise
        sizes = ("hidden", "atoms", "quantiles", "buffer_size", "batch_size", "num_envs", "rollout_steps")
        given = " ".join(f"{key}={config[key]}" for key in sizes if key in config) or "the network's size"
        raise BadInput(f"{config['agent']} on {config['env']} ran out of memory. Lower {given}") from error


def _take_a_step(config: Config) -> None:
    small = shrunk(config, buffer_size=1000, learning_starts=0, train_every=1)  # as a login node can hold
    with tempfile.TemporaryDirectory() as scratch:
        beginning = from_step_0(small, Path(scratch), make_learner)
        with closing(beginning.learner) as learner, beginning.random:
            learner.advance(2)
            telemetry(learner, typed(small), Totals())
