"""Finding out before anything starts that trials can't run."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from streamrl.games import family
from streamrl.settings import Config, check_runnable, user_code
from streamrl.trial.learner import make_learner

_SMALL: Config = {"device": "cpu", "buffer_size": 1000}  # as a login node can hold


def preflight(configs: Sequence[Config]) -> None:
    """Raises BadInput for an environment that can't be made, or a user's code that doesn't fit its place."""
    check_runnable(configs)
    examples = {}
    for config in configs:
        code = [config.get(key) for key in ("agent", "network", "optimizer")]
        if any(map(user_code.is_reference, code)):
            examples[(*code, family(str(config["env"])))] = config
    for config in examples.values():
        small = {key: value for key, value in _SMALL.items() if key in config}
        with tempfile.TemporaryDirectory() as scratch:
            make_learner(config | small, Path(scratch)).close()
