"""Real deaths, of a process that is watched as a worker is."""

import subprocess
import sys

import pytest

from streamrl.sweep import failures, output

SCRIPT = """
import ctypes, faulthandler, os, pathlib, sys, time
from streamrl import heartbeat
from streamrl.sweep import watchdog
from streamrl.sweep.output import captured

def trial():
    print("the simulator lost contact", flush=True)
    {}

def evaluate():
    for _ in range(25):
        time.sleep(0.1)
        heartbeat.beat()

watchdog._compiler_probe = lambda: lambda: False  # spares the import
watchdog.STOP_SECONDS = 0.1
faulthandler.enable(2, all_threads=False)
stall, stopping = float(sys.argv[2]), sys.argv[3] == "True"
with captured(pathlib.Path(sys.argv[1])), watchdog.watchdog(stall, lambda: 0, lambda: stopping):
    trial()
"""


@pytest.fixture
def trial(tmp_path):
    (tmp_path / "trials" / "a").mkdir(parents=True)
    return tmp_path / "trials" / "a"


def run(trial, statement, stall=0.1, stopping=False):
    command = [sys.executable, "-c", SCRIPT.format(statement), trial, str(stall), str(stopping)]
    return subprocess.run(command, timeout=120).returncode


@pytest.mark.parametrize(
    ("statement", "cause", "summary"),
    [
        ("time.sleep(1e6)", "hang", "hung in trial (<string>:9)"),
        ("ctypes.PyDLL(None).sleep(10**6)", "hang", "hung in trial (<string>:9)"),  # holds the GIL
        ("os.abort()", "crash", "crashed with SIGABRT in trial (<string>:9): the simulator lost contact"),
        ("ctypes.string_at(0)", "crash", "crashed with SIGSEGV in string_at"),
        ("os.kill(os.getpid(), 9)", "killed", "its worker died"),
    ],
)
def test_deaths_are_told_apart_with_their_last_words(trial, statement, cause, summary):
    (trial / output.OUTPUT).write_text(f"{output.ATTEMPT} noon ---\nFatal Python error: Bus error\n")
    assert run(trial, statement, stall=1 if cause == "hang" else 0)
    failure = failures.of_death(failures.remains(trial).printed, "", kernel_killed_one=False)
    assert failure.cause == cause and failure.error.startswith(summary)
    assert "lost contact" in failure.error and b"Bus error" in output.read_output(trial)


def test_a_long_evaluation_is_no_hang(trial):
    assert run(trial, "evaluate()", stall=1.5) == 0


def test_a_stop_ends_a_hung_trial_whatever_its_limit(trial):
    assert run(trial, "time.sleep(1e6)", stall=0, stopping=True) == 1


@pytest.mark.parametrize(
    ("printed", "account", "kernel"),
    [
        ("", "", True),
        ("", "killed due to the node running low on memory", False),
        (failures.MEMORY_NOTE.format(3000, 640), "", False),
        ("terminate called after throwing 'std::bad_alloc'\nFatal Python error: Aborted\n", "", False),
    ],
)
def test_signs_of_a_lack_of_memory(printed, account, kernel):
    assert failures.of_death(printed, account, kernel).cause == "memory"


def test_an_exception_may_be_a_lack_of_memory():
    errors = (
        "MemoryError: ",
        "RuntimeError: DefaultCPUAllocator: can't allocate memory",
        "KeyError: 'memory'",
    )
    assert [failures.of_exception(error).cause for error in errors] == ["memory", "memory", "error"]


def test_output_keeps_its_start_and_end_within_the_limit(trial):
    assert run(trial, "print(*(f'{n:<999}' for n in range(5000)), 'the end', sep='\\n')", stall=0) == 0
    kept = output.read_output(trial)
    assert len(kept) <= output.MOST_BYTES and b"lost contact\n0 " in kept and kept.endswith(b" \nthe end\n")


def test_a_silent_trial_leaves_no_file(trial):
    with output.captured(trial):
        pass
    assert list(trial.iterdir()) == []
