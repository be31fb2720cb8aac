"""What a family of environments offers. Its libraries are imported only when it is played."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from streamrl.envs.task import Arguments, Task
from streamrl.errors import BadInput

if TYPE_CHECKING:
    from streamrl.envs.game import Games
    from streamrl.envs.pooled import Pool


def squash(name: str) -> str:
    """A name without its case and punctuation, so that `Ms. Pac-Man` meets `ms_pacman`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


class Family:
    name: ClassVar[str]  # what the defaults of settings are keyed by
    title: ClassVar[str]
    envs: ClassVar[tuple[str, ...]] = ()  # the names that it knows in advance
    suites: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    # For each environment, the returns that score 0 and 1; then that scale's name, and its meaning.
    reference_scores: ClassVar[Mapping[str, tuple[float, float]]] = {}
    scale: ClassVar[str] = ""
    scale_meaning: ClassVar[str] = ""

    probabilities: ClassVar[Mapping[str, float]] = {}  # its `env_args`, with their defaults
    frame_stack: ClassVar[int] = 1
    game_bytes: ClassVar[int] = 2**20  # the memory that each environment of a pool takes

    def owns(self, env: str) -> bool:
        return env.partition("/")[0] == self.name

    def game_title(self, env: str) -> str:
        """The game's name as papers print it."""
        return env.partition("/")[2].title().replace("_", "")

    def ours_for(self, foreign: str) -> str | None:
        """Our name for another library's id of one of these games."""
        return None

    def reference(self, task: Task) -> tuple[float, float] | None:
        return self.reference_scores.get(task.env)

    def arguments(self, env: str, given: Arguments) -> dict[str, object]:
        """`given` in one spelling and without defaults, as a trial's id takes it. Refuses unknown ones."""
        kept: dict[str, object] = {}
        for key, value in given.items():
            if key not in self.probabilities:
                taken = f"only {', '.join(self.probabilities)}" if self.probabilities else "no env_args"
                raise BadInput(f"{env} has no argument '{key}': it takes {taken}")
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
                raise BadInput(f"env_args.{key} is a probability below 1, such as 0.25, not {value!r}")
            if value != self.probabilities[key]:
                kept[key] = float(value)
        return kept

    def probability(self, task: Task, key: str) -> float:
        return float(str(self.arguments(task.env, task.args).get(key, self.probabilities[key])))

    def check(self, task: Task) -> None:
        """Raises BadInput if this installation can't make the task."""
        self.arguments(task.env, task.args)

    def continuous(self, task: Task) -> bool:
        return False

    def observation_bytes(self, task: Task) -> int:
        """The most that one of a pool's observations takes."""
        raise NotImplementedError

    def games(self, task: Task, seeds: Sequence[int], any_image: bool) -> Games:
        """One game for each seed. With `any_image`, arrays keep their axes even if they are no images."""
        raise BadInput(f"{task.env} can be played only in a pool, by ppo or dqn")

    def pool(self, task: Task, seeds: Sequence[int], threads: int) -> Pool:
        from streamrl.envs.pooled_serial import SerialPool

        return SerialPool(self.games(task, seeds, any_image=True), task.max_episode_steps)
