"""Finding out before anything starts that trials can't run."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from streamrl import user_code
from streamrl.envs.games import family
from streamrl.errors import BadInput
from streamrl.settings import Config
from streamrl.spaces import check_runnable
from streamrl.trial.learner import make_learner

_SMALL: Config = {"device": "cpu", "buffer_size": 1000}  # as a login node can hold


def preflight(configs: Sequence[Config]) -> None:
    """Raises BadInput for an environment that can't be made, or a user's code that doesn't fit its place."""
    check_runnable(configs)
    examples = {}
    for config in configs:
        if any(map(user_code.is_reference, config.values())):
            # Atari's games all have one shape of observation.
            env = "atari" if family(str(config["env"])) == "atari" else config["env"]
            examples[env, *(config.get(key) for key in ("agent", "network", "optimizer"))] = config
    for config in examples.values():
        try:
            _take_a_step(config)
        except BadInput:
            raise
        except Exception as error:
            code = [
                str(value).partition("@")[0] for value in config.values() if user_code.is_reference(value)
            ]
            raise user_code.blamed(error, f"the first step with {' and '.join(code)} failed") from error


def _take_a_step(config: Config) -> None:
    small = config | {key: value for key, value in _SMALL.items() if key in config}
    with tempfile.TemporaryDirectory() as scratch, closing(make_learner(small, Path(scratch))) as learner:
        learner.advance(1)
