"""How much of the host's memory a batched trial takes."""

import psutil

from streamrl.engine.batched.base_settings import BatchedSettings
from streamrl.envs.families import family_of
from streamrl.envs.task import Task
from streamrl.errors import BadInput

_PROCESS_BYTES = 800 * 2**20
_COPIES_OF_WEIGHTS = 9  # with the gradient, two moments, a target, and a checkpoint's copies of most


def observation_bytes(settings: BatchedSettings) -> int:
    return family_of(settings.env).observation_bytes(Task.of(settings))


def memory_bytes(settings: BatchedSettings, stored: int, batch: int, envs: int) -> int:
    """`stored` is the bytes of experience that the agent keeps, and `batch` the rows of an update."""
    observation, family = observation_bytes(settings), family_of(settings.env)
    hidden = settings.hidden if settings.network == "default" else 512
    weights = 4 * hidden * (min(observation, 4096) + hidden)
    activations = batch * (16 * observation + 32 * hidden)
    return _PROCESS_BYTES + stored + _COPIES_OF_WEIGHTS * weights + activations + envs * family.game_bytes


def refuse_unless_it_fits(needed: int, settings: BatchedSettings, sized_by: str) -> None:
    """Replay fills slowly, so the system would kill such a trial hours from now."""
    present = psutil.virtual_memory().total + psutil.swap_memory().total
    if needed > present:
        raise BadInput(
            f"{settings.agent} on {settings.env} needs {needed / 1e9:,.1f} GB of memory, and this machine has"
            f" {present / 1e9:,.1f}. Lower {sized_by}"
        )
