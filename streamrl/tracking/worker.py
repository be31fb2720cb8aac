"""The process behind `mirrored`. A line on stdin tells it to finish, and its stdout is for the user."""

import os
import select
import signal
import sys
import threading
import time
from pathlib import Path

POLL_SECONDS = 10
MOST_BACK_OFF_SECONDS = 300
IDLE_PER_SCAN = 50  # a large folder is read less often, so that reading takes 2% of a core at most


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
    from streamrl.errors import BadInput
    from streamrl.records import RunFolder
    from streamrl.tracking.sync import syncing

    folder = RunFolder.open(path)
    with syncing(folder.path, project) as sync:
        if sync is None:
            return 0
        print(f"mirroring to {sync.destination.name}", flush=True)
        pause, failing = 0.0, False
        while not ending.wait(pause):
            began = time.process_time()
            try:
                records = folder.trials()
            except OSError, BadInput:  # shared file systems have bad moments
                pause = POLL_SECONDS
                continue
            usual = max(POLL_SECONDS, IDLE_PER_SCAN * (time.process_time() - began))
            if not sync.destination.can_append:
                records = [record for record in records if record.state != "running"]
            sync.round(records, live=True)
            if sync.problem and not failing:
                print(f"{sync.problem}. Training goes on, and the mirror will try again.", flush=True)
            failing = bool(sync.problem)
            pause = max(usual, min(2 * pause, MOST_BACK_OFF_SECONDS)) if failing else usual
        if sync.complete(folder.trials()):
            print(sync.problem, flush=True)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
