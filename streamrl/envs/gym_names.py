"""Old names, until their users have moved."""

from streamrl.envs.gymnasium.making import make, registered_spelling  # noqa: F401
from streamrl.envs.gymnasium.survey import survey
from streamrl.envs.task import Task


def make_gym(env):  # type: ignore[no-untyped-def]
    survey(Task(env))
    return make(Task(env))


def stored_observation(env):  # type: ignore[no-untyped-def]
    layout = survey(Task(env)).layout(True)
    return layout.bytes // layout.dtype.itemsize, layout.dtype.type
