"""The old name of `Stream`, until its users have moved."""

from streamrl.envs.stream import Stream
from streamrl.envs.task import Task


class Play(Stream):
    def __init__(self, settings, seed):  # type: ignore[no-untyped-def]
        own = settings.network != "default"
        super().__init__(Task.of(settings), seed, normalise=settings.normalise_observations, any_image=own)
        self.game.num_actions, self.game.can_save = self.actions.size, True

    def restore(self, state):  # type: ignore[no-untyped-def]
        super().restore(state, 0)
