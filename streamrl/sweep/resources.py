"""Packing: the share of a GPU, the cores and the memory that each trial asks Ray for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from streamrl.agents.table import is_batched, memory_bytes
from streamrl.errors import BadInput
from streamrl.settings import Config

STREAMING_BYTES = 512 << 20  # a worker's own; its libraries' pages are shared by the node
CUDA_BYTES = 3 << 29  # of the host's memory, for a CUDA context and cuDNN
_MEMORY_STEP = 128 << 20  # Tune reuses a worker only for an equal request, so near ones are made equal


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
        request = self._batched(config) if is_batched(config) else _streaming(config)
        if not any(request.fits(node) for node in self.nodes):
            raise BadInput(
                f"{config['agent']} on {config['env']} needs {request} on one node, and the largest has "
                f"{max(self.nodes)}. Ask for a larger allocation, or a smaller trial."
            )
        return request

    def with_memory(self, request: Resources, memory: int) -> Resources:
        """Raised to `memory`, or to all that the largest node for it has."""
        most = max((node.memory for node in self.nodes if request.fits(node)), default=0)
        return replace(request, memory=max(request.memory, min(_rounded(memory), most)))

    def _batched(self, config: Config) -> Resources:
        memory = _rounded(memory_bytes(config))
        cores_per_gpu = [node.cores // node.gpus for node in self.nodes if node.gpus]
        if config["device"] == "cpu" or (config["device"] == "auto" and not cores_per_gpu):
            return Resources(0, memory, int(config["threads"]))
        even_share = int(min(cores_per_gpu, default=1)) // self.trials_per_gpu
        cores = self.cores_per_gpu_trial or max(even_share, int(config["threads"]))
        return Resources(_share(self.trials_per_gpu), memory + CUDA_BYTES, cores)


def spread_over_gpus(trials: int, nodes: Mapping[str, Resources], per_gpu: int) -> list[tuple[str, float]]:
    """A node and a share for each trial, where there are too few to fill the GPUs. Otherwise nothing.

    Ray fills one card before it starts on the next, so the shares grow until each card is full.
    """
    cards = sorted((card, node) for node, room in nodes.items() for card in range(int(room.gpus)))
    if per_gpu == 1 or trials >= len(cards) * per_gpu:
        return []
    each, extra = divmod(trials, len(cards))
    counts = [each + (place < extra) for place in range(len(cards))]
    return [
        (node, _share(count)) for (_, node), count in zip(cards, counts, strict=True) for _ in range(count)
    ]


def _streaming(config: Config) -> Resources:
    return Resources(0, _rounded(STREAMING_BYTES + memory_bytes(config)), 1)


def _share(trials_per_gpu: int) -> float:
    """Ray counts in ten-thousandths, and a share that is rounded up would leave the last trial out."""
    return 10_000 // trials_per_gpu / 10_000


def _rounded(memory: int) -> int:
    return math.ceil(memory / _MEMORY_STEP) * _MEMORY_STEP


def wants_gpu(config: Config) -> bool:
    return is_batched(config) and config["device"] != "cpu"


def placement(config: Config, granted: Resources) -> Config:
    """The settings that hold a trial to what it was granted. With a GPU share, it never runs on the CPU."""
    if not is_batched(config):
        return {}
    device = "cuda" if granted.gpus or config["device"] == "cuda" else "cpu"
    return {"device": device, "threads": max(1, granted.cores)}
