"""All that streamrl changes in Ray without a public option. `ray start` calls it, as its RAY_START_HOOK."""

import os

from ray._private.node import Node
from ray._private.parameter import RayParams

from streamrl.sweep.environment import REAL_HOME


def before_start(parameters: RayParams, is_head: bool) -> None:
    # Ray Client goes unused, and its fixed port would clash with another Ray on the node.
    parameters.ray_client_server_port = None
    if REAL_HOME in os.environ:
        # Only the dashboard needs the stand-in home. Drivers and trials keep their W&B login and caches.
        parameters.env_vars = {"HOME": os.environ[REAL_HOME]}
    if not parameters.include_dashboard:
        # Without a dashboard, this server only gathers usage statistics, and it probes cloud metadata
        # addresses even when they are off.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
