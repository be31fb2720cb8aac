"""Packing: the share of a GPU, the cores and the memory that each trial asks Ray for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamrl.agents.table import is_batched
from streamrl.engine.batched.settings import memory_bytes
from streamrl.errors import BadInput
from streamrl.settings import Config

STREAMING_BYTES = 600 << 20
_MEMORY_STEP = 256 << 20  # Tune reuses a worker only for an equal request, so near ones are made equal


@dataclass(frozen=True, order=True)
class Resources:
    gpus: float = 0
    memory: int = 0
    cores: int = 0

    @classmethod
    def from_ray(cls, amounts: Mapping[str, float]) -> Resources:
        return cls(amounts.get("GPU", 0), int(amounts.get("memory", 0)), int(amounts.get("CPU", 0)))

    def to_ray(self) -> dict[str, float]:
        return {"GPU": self.gpus, "memory": self.memory, "CPU": self.cores}

    def __add__(self, other: Resources) -> Resources:
        return Resources(
            round(self.gpus + other.gpus, 4), self.memory + other.memory, self.cores + other.cores
        )

    def __sub__(self, other: Resources) -> Resources:
        return self + Resources(-other.gpus, -other.memory, -other.cores)

    def fits(self, room: Resources) -> bool:
        return self.gpus <= room.gpus and self.memory <= room.memory and self.cores <= room.cores

    def __str__(self) -> str:
        gpus = f", {self.gpus:g} GPU{'s' * (self.gpus > 1)}" if self.gpus else ""
        return f"{self.cores} core{'s' * (self.cores != 1)}{gpus} and {self.memory / 2**30:.1f} GB"


@dataclass(frozen=True)
class Packing:
    nodes: Sequence[Resources]
    trials_per_gpu: int = 1
    cores_per_gpu_trial: int | None = None  # by default, an even share of the node's

    def request(self, config: Config) -> Resources:
        """Raises BadInput for a trial that no node could ever hold, which Ray would leave pending."""
        request = self._batched(config) if is_batched(config) else Resources(0, STREAMING_BYTES, 1)
        if not any(request.fits(node) for node in self.nodes):
            raise BadInput(
                f"{config['agent']} on {config['env']} needs {request} on one node, and the largest has "
                f"{max(self.nodes)}. Ask for a larger allocation, or a smaller trial."
            )
        return request

    def _batched(self, config: Config) -> Resources:
        memory = math.ceil(memory_bytes(config) / _MEMORY_STEP) * _MEMORY_STEP
        cores_per_gpu = [node.cores // node.gpus for node in self.nodes if node.gpus]
        if config["device"] == "cpu" or (config["device"] == "auto" and not cores_per_gpu):
            return Resources(0, memory, int(config["threads"]))
        even_share = int(min(cores_per_gpu, default=1)) // self.trials_per_gpu
        cores = self.cores_per_gpu_trial or max(even_share, int(config["threads"]))
        # Ray counts in ten-thousandths, and a share that is rounded up would leave the last trial out.
        return Resources(10_000 // self.trials_per_gpu / 10_000, memory, cores)


def wants_gpu(config: Config) -> bool:
    return is_batched(config) and config["device"] != "cpu"


def placement(config: Config, granted: Resources) -> Config:
    """The settings that hold a trial to what it was granted. With a GPU share, it never runs on the CPU."""
    if not is_batched(config):
        return {}
    device = "cuda" if granted.gpus or config["device"] == "cuda" else "cpu"
    return {"device": device, "threads": max(1, granted.cores)}
