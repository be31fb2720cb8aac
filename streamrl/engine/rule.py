"""How an update rule is declared."""

import dataclasses
from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, cast

import numpy as np
from numpy.typing import NDArray

from streamrl.engine.symbols import Symbol, reduced
from streamrl.errors import BadInput

type Weights = NDArray[np.floating]


class Scalar(float):
    """The first value of a rule's scalar state."""


def scalar(start: float = 0.0) -> float:
    """Declares a number that `update` may assign to, and that lasts from one update to the next."""
    return Scalar(start)


class Rule:
    """Define `update(self, w, g, *state)`, which returns the change to `w` and then the new state.

    Write it with NumPy, as if `w` were one vector of all the network's weights. The arguments after `g` name
    the state that each weight has, which starts at zero. Annotated attributes are settings.
    An instance runs on arrays as it stands: `StreamQ(kappa=3, delta=0.5).update(w, g, z)`.
    """

    objective: ClassVar[str | type] = "td"  # what `g` and `delta` are of
    traces: ClassVar[tuple[str, ...]] = ("z",)  # the state that is cleared at an episode's end

    gamma: float = 0.99
    steps: int = 100_000
    seed: int = 0
    role: str = "q"  # the network that this instance updates
    delta: float = 0.0  # the TD error
    t: float = 1  # counts updates from 1
    total: float = (
        0.0  # the sum over all weights of `measure`, if there is one, which takes `update`'s arguments
    )
    next_g: Weights  # the gradient of the TD target

    def __init__(self, **values: object) -> None:
        for name in dir(type(self)):
            if isinstance(declared := getattr(type(self), name), dataclasses.Field):
                vars(self).setdefault(name, declared.default)
        for name, value in values.items():
            if not hasattr(self, name) and name != "next_g":
                raise TypeError(f"{type(self).__name__} has no setting '{name}'")
            setattr(self, name, value)

    def cleared(self) -> tuple[str, ...]:
        """`traces`, for a rule in which a setting decides them."""
        return self.traces

    def layer_sum(self, x: Weights) -> float:
        """Over the layer that each weight is in. What follows from it, state too, is that layer's own."""
        return _by_layer("sum", x)

    def layer_max(self, x: Weights) -> float:
        return _by_layer("max", x)

    def layer_mean(self, x: Weights) -> float:
        return self.layer_sum(x) / self.layer_sum(np.ones_like(x))

    def randn(self, like: Weights) -> Weights:
        """A standard normal draw for each weight, new at each call, from the trial's seed."""
        return self._draw("normal", like)

    def rand(self, like: Weights) -> Weights:
        """The same, uniform between 0 and 1."""
        return self._draw("uniform", like)

    def log(self, **values: float) -> None:
        """Adds columns to the telemetry: each is the mean over a window."""
        vars(self).setdefault("_logs", {}).update(values)

    @cached_property
    def _generator(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def _draw(self, kind: str, like: object) -> Weights:
        if not isinstance(like, Symbol):
            return getattr(self._generator, kind)(size=np.shape(cast(Weights, like)))
        vars(self)["_draws"] = count = vars(self).get("_draws", 0) + 1
        return cast(Weights, like.graph.make(kind, label=str(count)))


def initialise(instance: object, settings: Mapping[str, object], *arguments: object) -> None:
    """Runs the `__init__` of a rule or a whole agent, with its settings on it already."""
    vars(instance).update(settings)
    type(instance).__init__(instance, *arguments)
    for name, value in settings.items():
        now = getattr(instance, name, None)
        if name != "steps" and isinstance(now, int | float | str) and now != value:  # many count `steps`
            raise BadInput(
                f"{type(instance).__name__}.__init__ overwrites the setting {name}={value} with {now}."
                f" Declare a default as `{name}: {type(now).__name__} = ...`, or use another name"
            )


def _by_layer(operation: str, x: object) -> float:
    return (
        cast(float, reduced(f"layer_{operation}", x)) if isinstance(x, Symbol) else getattr(np, operation)(x)
    )
