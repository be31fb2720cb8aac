"""Gymnasium's environments, registered or a user's own."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streamrl.envs.family import Family
from streamrl.envs.task import Arguments, Task

if TYPE_CHECKING:
    from streamrl.envs.game import Games


class GymFamily(Family):
    name, title = "gym", "Gymnasium"

    def game_title(self, env: str) -> str:
        return env.removeprefix("gym/")

    def reference(self, task: Task) -> tuple[float, float] | None:
        """An argument may change the rewards, and with them the scale."""
        return None if task.args else super().reference(task)

    def arguments(self, env: str, given: Arguments) -> dict[str, object]:
        """Only the environment knows its arguments, so `check` is what refuses them."""
        return dict(given)

    def check(self, task: Task) -> None:
        self.observation_bytes(task)

    def continuous(self, task: Task) -> bool:
        from streamrl.envs.gymnasium.survey import survey

        return survey(task).actions.continuous

    def observation_bytes(self, task: Task) -> int:
        from streamrl.envs.gymnasium.survey import survey

        return survey(task).layout(any_image=True).bytes

    def games(self, task: Task, seeds: Sequence[int], any_image: bool) -> Games:
        from streamrl.envs.gymnasium.games import GymGames

        return GymGames(task, seeds, any_image)
