"""A whole agent, as a user writes one in plain PyTorch and as `make_agent` gives one."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from streamrl.envs.actions import Actions

if TYPE_CHECKING:
    from torch import nn


class Agent(ABC):
    """Define `__init__(self, observation_shape, actions)`, `act` and `learn`.

    Annotated attributes are settings, and are on `self` before `__init__` runs. Observations are normalised
    float32, channels first.
    """

    continuous: ClassVar[bool] = False  # whether it takes continuous actions
    discrete: ClassVar[bool] = True

    gamma: float = 0.99
    steps: int = 100_000  # that the trial trains for
    seed: int = 0
    training: bool = True  # false in evaluation, which calls only `act`, and is then undone

    def __init__(self, observation_shape: tuple[int, ...], actions: Actions) -> None:  # noqa: B027
        pass

    @abstractmethod
    def act(self, obs: np.ndarray) -> int | ArrayLike: ...

    @abstractmethod
    def learn(
        self,
        obs: np.ndarray,
        action: int | np.ndarray,
        reward: float,
        next_obs: np.ndarray,
        terminated: bool,
        truncated: bool,
    ) -> float | None:
        """One update. It may give the TD error, for the telemetry."""

    def begin_episode(self) -> None:  # noqa: B027
        """Forgets what `act` remembers of an episode. Evaluation calls it too, and never calls `learn`."""

    def telemetry(self) -> dict[str, float]:
        """Columns of your own, for the window since the last call."""
        return {}


def parts_of(agent: Agent) -> dict[str, object]:
    """Its attributes, and what may learn within those that are lists, tuples or dicts."""
    found: dict[str, object] = {}
    for name, held in vars(agent).items():
        items = (
            held.items()
            if isinstance(held, dict)
            else enumerate(held)
            if isinstance(held, list | tuple)
            else ()
        )
        found |= {f"{name}{key}": item for key, item in items if _may_learn(item)} | {name: held}
    return found


def _may_learn(item: object) -> bool:
    is_part = hasattr(item, "state_dict") or hasattr(item, "networks")
    return is_part or getattr(item, "requires_grad", False)


def networks_of(agent: Agent) -> dict[str, nn.Module]:
    """The modules among its attributes, and those of any agent among them."""
    from torch import nn

    found: dict[str, nn.Module] = {}
    for name, part in parts_of(agent).items():
        held = {name: part} if isinstance(part, nn.Module) else getattr(part, "networks", {})
        found |= {f"{name}.{key}" if key in found else key: network for key, network in held.items()}
    return found
