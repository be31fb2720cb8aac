"""Successive halving, as a space declares it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from streamrl.errors import BadInput, unknown
from streamrl.settings import Config
from streamrl.spaces.grid import whole_number


@dataclass(frozen=True)
class Halving:
    """All configurations train to `first`. The best one in `keep` goes `keep` times as far, and so on."""

    first: int
    keep: int = 3

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> Self:
        for key in given.keys() - {"first", "keep"}:
            raise unknown("key of halving", key, ("first", "keep"))
        if "first" not in given:
            raise BadInput("halving needs the step of its first cut: {first: STEPS, keep: 3}")
        first = whole_number("halving.first", given["first"], 1, 2**62)
        return cls(first, whole_number("halving.keep", given.get("keep", cls.keep), 2, 1000))

    def rungs(self, steps: int) -> list[int]:
        """The steps at which a run of this length may be pruned."""
        return [rung for n in range(steps.bit_length()) if (rung := self.first * self.keep**n) < steps]

    def survivors(self, configurations: int) -> int:
        return -(-configurations // self.keep)

    def check(self, configs: Iterable[Config]) -> None:
        """Refuses a cut that would rank agents before they act on what they have learned."""
        longest = 0
        for config in configs:
            longest = max(longest, int(config["steps"]))
            decays = config.get("explore_start") != config.get("explore_end")
            if decays and self.first < (exploring := int(config.get("explore_steps", 0))):
                raise BadInput(
                    f"halving would first cut at step {self.first:,}, while {config['agent']} is still"
                    f" exploring: explore_steps is {exploring:,}. Raise halving.first, or lower explore_steps"
                )
            if self.first <= (waiting := int(config.get("learning_starts", 0))):
                raise BadInput(
                    f"halving would first cut at step {self.first:,}, before {config['agent']} has learned:"
                    f" learning_starts is {waiting:,}. Raise halving.first, or lower learning_starts"
                )
        if self.first >= longest:
            raise BadInput(
                f"halving would cut nothing: first is {self.first:,}, and steps only {longest:,}."
                " Lower halving.first, or give halving=none"
            )
