"""Running `streamrl` as users do, and watching what it does to a run folder."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from streamrl.records import RunFolder
from streamrl.spaces import TrialSpec
from streamrl.trial.final import load_final
from streamrl.trial.loop import Trial

DEADLINE_SECONDS = 600


def wait_for(condition, pause=0.05):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return result


def trials(out):
    return RunFolder.open(out).trials() if (out / "streamrl.json").exists() else []


def outcome(record):
    """What must be the same, bit for bit, however a trial was run."""
    weights = [tensor.numpy().tobytes() for tensor in load_final(record.path)["network"].values()]
    telemetry = record.table("telemetry").drop(columns="steps_per_second").to_csv()
    return record.state, record.csv("episodes"), record.csv("evaluations"), telemetry, weights


def outcome_alone(record, out):
    with Trial(RunFolder.create(out), TrialSpec(record.id, record.config)) as trial:
        while not trial.finished:
            trial.advance()
    return outcome(trial.record)


def file_times(records):
    return {path: path.stat().st_mtime_ns for r in records if r.finished for path in r.path.iterdir()}


def alive(process):
    with suppress(psutil.NoSuchProcess):
        # A zombie's other threads may still hold its files.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    return False


class Command:
    """A command in a session of its own. Leaving the block ends it and whatever it started."""

    def __init__(self, *words, prefix=(), **options):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._family = set()
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", "streamrl", *map(str, words)],
            stdout=self._log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # even under nohup
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_everything()
        self.process.wait()
        self._log.close()

    @property
    def output(self):
        return Path(f"/proc/self/fd/{self._log.fileno()}").read_text()

    def family(self):
        """The live processes among those ever seen in this command's session or below it."""
        if self.process.poll() is None:
            self._family.update(psutil.Process(self.process.pid).children(recursive=True))
        for pid in psutil.pids():
            with suppress(ProcessLookupError, psutil.NoSuchProcess):
                if os.getsid(pid) == self.process.pid:
                    self._family.add(psutil.Process(pid))
        self._family = set(filter(alive, self._family))
        return list(self._family)

    def writer_of(self, trial_id):
        for process in self.family():
            with suppress(psutil.Error):
                if any(
                    f"/locks/{trial_id}." in file.path and file.mode != "r" for file in process.open_files()
                ):
                    return process
        return None

    def kill_everything(self):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)

    def wait_for(self, condition):
        def checked():
            running = self.process.poll() is None
            result = condition()
            assert result or running, self.output
            return result

        return wait_for(checked)

    def finish(self):
        """The exit status, once no process is left behind."""
        wait_for(lambda: not self.family(), pause=0.2)
        return self.process.wait()
