"""The process behind `mirrored`. A line on stdin tells it to finish, and its stdout is for the user."""

import os
import select
import signal
import sys
import threading
import time
from pathlib import Path


def main(folder: Path, project: str, parent: int) -> int:
    ending = threading.Event()
    threading.Thread(target=_watch, args=(parent, ending), daemon=True).start()
    from streamrl.tracking.client import explain

    try:
        return _mirror(folder, project, ending)
    except Exception as error:
        print(f"the mirror has stopped ({explain(error)})", flush=True)
        return 1


def _watch(parent: int, ending: threading.Event) -> None:
    while os.getppid() == parent:
        if ending.is_set():
            time.sleep(0.2)
        elif select.select([sys.stdin], [], [], 0.2)[0]:
            ending.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _mirror(path: Path, project: str, ending: threading.Event) -> int:
    from streamrl.records import RunFolder
    from streamrl.tracking.sync import syncing

    folder = RunFolder.open(path)
    with syncing(folder, project) as sync:
        if sync is None:
            return 0
        print(f"mirroring to {sync.destination.name}", flush=True)
        for _ in sync.follow(ending.wait, lambda problem: print(problem, flush=True)):
            pass
        if sync.complete(folder.trials()):
            print(sync.problem, flush=True)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
