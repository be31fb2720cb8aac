"""What a batched learner's checkpoint holds, and what a finished one keeps. Version 0.1 had fewer keys."""

from typing import NotRequired, TypedDict

from torch import Tensor

from streamrl.engine.batched import normalisers
from streamrl.engine.batched.meter import MeterState
from streamrl.engine.batched.model import Weights
from streamrl.engine.batched.replay import ReplayState
from streamrl.envs.pooled import PoolState


class State(TypedDict):
    step: int
    network: Weights
    target: NotRequired[Weights]
    optimizer: dict[str, object]
    normalisers: NotRequired[normalisers.State]
    meter: MeterState
    rng: str
    torch_rng: dict[str, Tensor]
    restarts: int
    pool: PoolState
    replay: NotRequired[ReplayState]


class Final(TypedDict):
    network: Weights
    normalisers: normalisers.State
    networks: NotRequired[dict[str, Weights]]
    optimizer: NotRequired[dict[str, object]]
    attributes: NotRequired[dict[str, bytes]]  # what a user's network holds beside its weights, by its name
