"""All that streamrl changes in Ray without a public option. `ray start` calls it, as its RAY_START_HOOK."""

import os

from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._raylet import DASHBOARD_AGENT_LISTEN_PORT_NAME, persist_port  # type: ignore[attr-defined]

from streamrl.sweep.environment import REAL_HOME

_start_raylet = Node.start_raylet


def _start_patient_raylet(node: Node, plasma: str, fallback: str, object_store_bytes: int) -> None:
    """The raylet aborts unless its agent has filed this port within 15 s, even when the port was given."""
    port = node.dashboard_agent_listen_port
    persist_port(node.get_session_dir_path(), node.node_id, DASHBOARD_AGENT_LISTEN_PORT_NAME, port)
    _start_raylet(node, plasma, fallback, object_store_bytes)


def before_start(parameters: RayParams, is_head: bool) -> None:
    Node.start_raylet = _start_patient_raylet  # type: ignore[method-assign, assignment]
    # Ray Client goes unused, and its fixed port would clash with another Ray on the node.
    parameters.ray_client_server_port = None
    if REAL_HOME in os.environ:
        # Only the dashboard needs the stand-in home. Drivers and trials keep their W&B login and caches.
        parameters.env_vars = {"HOME": os.environ[REAL_HOME]}
    if not parameters.include_dashboard:
        # Without a dashboard, this server only gathers usage statistics, and it probes cloud metadata
        # addresses even when they are off.
        Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
