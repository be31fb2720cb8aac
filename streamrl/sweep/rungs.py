"""Which configurations compete under halving, and how far they go. Light to import."""

from collections.abc import Sequence
from dataclasses import dataclass

from streamrl.analysis.identity import configuration_key, grouped, method_of
from streamrl.envs.families import family_of
from streamrl.spaces import Halving, TrialSpec

type Configuration = tuple[TrialSpec, ...]  # its trials, over seeds and games


@dataclass(frozen=True, eq=False)
class Bracket:
    """One method's configurations. Runs of different lengths, or on different families, never compete."""

    method: str
    steps: int
    configurations: list[Configuration]
    rungs: list[tuple[int, int]]  # the step of each cut, and how many configurations it keeps

    @property
    def distances(self) -> list[int]:
        """How far the configurations train, from the winner to the last."""
        return [
            next((step for step, kept in self.rungs if place >= kept), self.steps)
            for place in range(len(self.configurations))
        ]


def brackets(specs: Sequence[TrialSpec], halving: Halving) -> list[Bracket]:
    found = []
    for (method, steps, _), rivals in grouped(specs, _rivalry).items():
        configurations = [tuple(group) for group in grouped(rivals, configuration_key).values()]
        rungs, left = [], len(configurations)
        for step in halving.rungs(steps):
            if left > 1:
                left = halving.survivors(left)
                rungs.append((step, left))
        found.append(Bracket(method, steps, configurations, rungs))
    return found


def planned_steps(specs: Sequence[TrialSpec], halving: Halving | None) -> list[int]:
    """The steps that each trial will take, if the first configurations turn out to be the best."""
    shortened = {
        spec.id: distance
        for bracket in (brackets(specs, halving) if halving else [])
        for configuration, distance in zip(bracket.configurations, bracket.distances, strict=True)
        for spec in configuration
    }
    return [shortened.get(spec.id, int(spec.config["steps"])) for spec in specs]


def _rivalry(spec: TrialSpec) -> tuple[str, int, str]:
    return method_of(spec), int(spec.config["steps"]), family_of(str(spec.config["env"])).name
