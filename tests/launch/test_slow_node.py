import socket
import time
from contextlib import suppress

import psutil
import pytest

from streamrl.sweep.node import ray_node
from tests.launch.site import until


def child_with(word, parent):
    for child in psutil.Process(parent.pid).children(recursive=True):
        with suppress(psutil.Error):
            if any(part.endswith(word) for part in child.cmdline()[:3]):
                return child
    return None


@pytest.mark.slow
def test_ray_outlasts_an_agent_that_is_slow_to_start():
    with ray_node("a" * 64) as node:
        while not (agent := child_with("dashboard/agent.py", node.process)):
            assert node.process.poll() is None, node.last_words()
            time.sleep(0.05)
        raylet = agent.parent()
        agent.suspend()
        time.sleep(17)  # Ray's own limit is 15 s
        agent.resume()
        assert raylet.status() != psutil.STATUS_ZOMBIE
        host, _, port = node.job_agent.partition(":")

        def answers():
            with socket.socket() as client:
                return client.connect_ex((host, int(port))) == 0

        until(answers, "the agent")
        until(node.address, "Ray's start")
