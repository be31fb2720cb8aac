"""Old names, until their users have moved to `families`."""

from streamrl.envs import families
from streamrl.envs.atari import REGRESSIONS  # noqa: F401
from streamrl.envs.craftax import CRAFTAX_ACHIEVEMENTS  # noqa: F401
from streamrl.envs.families import FAMILY_BY_IMAGE, REFERENCE_SCORES, SUITES, canonical_env, title  # noqa: F401
from streamrl.envs.family import squash  # noqa: F401

FAMILIES = tuple(families.FAMILIES)


def family(env: str) -> str:
    return env.partition("/")[0]
