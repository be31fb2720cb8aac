"""A user's own measures, taken at the end of each window of telemetry."""

import copy
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamrl import user_code
from streamrl.errors import BadInput
from streamrl.trial.learner import Learner

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class Window:
    """What a probe is given. It is all a copy, so nothing that the probe does can change training."""

    step: int
    networks: dict[str, nn.Module]  # by name, such as `q`, `actor` and `critic`
    observations: Tensor  # a batch of recent ones, as the networks take them
    telemetry: dict[str, float]  # the window's other measures

    @property
    def network(self) -> nn.Module:
        """The first of `networks`: the one that acts."""
        return next(iter(self.networks.values()))


def measure(probe: str, learner: Learner, telemetry: Mapping[str, float]) -> dict[str, float]:
    networks, observations = copy.deepcopy(dict(learner.networks)), learner.observations().clone()
    measures = user_code.load(probe)(Window(learner.step, networks, observations, dict(telemetry)))
    return _checked(measures, probe.partition("@")[0], telemetry)


def _checked(measures: object, probe: str, taken: Collection[str]) -> dict[str, float]:
    if not isinstance(measures, Mapping):
        raise BadInput(f"{probe} must return a dict of numbers by name, not {type(measures).__name__}")
    numbers = {}
    for name, value in measures.items():
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w./-]*", name):
            raise BadInput(f"{probe} can't call a measure {name!r}: use letters, digits and _ . / -")
        if name in taken:
            raise BadInput(f"{probe} can't call a measure '{name}': the telemetry has that already")
        try:
            numbers[name] = float(value.item() if hasattr(value, "item") else value)
        except TypeError, ValueError, RuntimeError:
            raise BadInput(f"the measure '{name}' of {probe} must be one number") from None
    return numbers
