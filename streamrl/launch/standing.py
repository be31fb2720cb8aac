"""A cluster that stays up for the user's own `ray job submit`."""

import os
import shlex
import shutil
import time
from pathlib import Path

from platformdirs import user_state_path

from streamrl.launch.cluster import NotStarted, Signals, ray_cluster
from streamrl.launch.node import POLL_SECONDS, say
from streamrl.sweep.node import write_secret

_DIRECTIONS = """the cluster is ready. On a login node:

  export RAY_API_SERVER_ADDRESS={dashboard}
  export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH={token_path}
  export no_proxy="$no_proxy,{host}"
  ray job submit -- exec streamrl sweep SPACE --out DIR

Relative paths start from {directory}. With --working-dir, give --out an absolute path.
For the dashboard, run this on your own machine, open http://localhost:8265
and paste in what the token file holds:

  ssh -N -L 8265:{host}:{port} {login}

`scancel {job_id}` checkpoints any sweep and ends the cluster.
"""


def serve() -> int:
    signals = Signals()
    job_id = os.environ["SLURM_JOB_ID"]
    token_path = _token_path(job_id)
    try:
        with ray_cluster(signals) as cluster:
            token_path.parent.mkdir(0o700, exist_ok=True)
            (token_path.parent / ".rayignore").write_text("*\n")  # or `--working-dir .` could upload it
            write_secret(token_path, cluster.token)
            host, _, port = cluster.head.dashboard.removeprefix("http://").partition(":")
            directions = _DIRECTIONS.format(
                dashboard=cluster.head.dashboard,
                token_path=shlex.quote(str(token_path)),
                directory=os.environ["PWD"],
                host=host,
                port=port,
                login=os.environ.get("SLURM_SUBMIT_HOST", "LOGIN_NODE"),
                job_id=job_id,
            )
            say(directions)
            while cluster.alive():
                if signals.stopping:
                    cluster.warn_sweeps()
                    if not cluster.sweeps():
                        return 0
                time.sleep(POLL_SECONDS)
    except (NotStarted, OSError) as error:
        say(str(error))
    finally:
        shutil.rmtree(token_path.parent, ignore_errors=True)
    return 1


def _token_path(job_id: str) -> Path:
    """Where login nodes can see it: in the user's home, or else where the job was submitted."""
    try:
        folder = user_state_path("streamrl", ensure_exists=True).absolute()
    except OSError, RuntimeError:
        folder = Path.cwd()
    return (folder if os.access(folder, os.W_OK) else Path.cwd()) / f"streamrl-{job_id}" / "token"
