"""Why an attempt failed: an exception, a crash, a lack of memory, a hang, or a kill from outside."""

import re
from pathlib import Path
from typing import NamedTuple

from streamrl.records.lock import clear_dead
from streamrl.records.record import Cause
from streamrl.sweep import output

MEMORY_NOTE = "streamrl: this trial holds {} MB, and asked for {} MB"
_LAST_LINES = 30
_SIGNALS = {
    "Aborted": "SIGABRT",
    "Segmentation fault": "SIGSEGV",
    "Bus error": "SIGBUS",
    "Illegal instruction": "SIGILL",
    "Floating-point exception": "SIGFPE",
}
_GPU_FULL = r"CUDA out of memory|CUDA error: out of memory|_STATUS_ALLOC_FAILED"
_HOST_FULL = r"MemoryError|(?i:can(?:no|')t allocate memory)|std::bad_alloc"


class Failure(NamedTuple):
    cause: Cause
    error: str  # the first line says it all
    held_bytes: int = 0  # the most memory that it was seen to hold

    @property
    def gpu_was_full(self) -> bool:
        return bool(re.search(_GPU_FULL, self.error))


class Remains(NamedTuple):
    """What a dead worker left on its node."""

    printed: str = ""  # in its last attempt
    oom_kills: int = 0


def of_exception(error: str) -> Failure:
    return Failure(
        "memory" if re.search(f"{_GPU_FULL}|{_HOST_FULL}", error.partition("\n")[0]) else "error", error
    )


def remains(trial: Path) -> Remains:
    """Call it on the worker's node, which alone knows at once that its lock is dead."""
    clear_dead(trial.parents[1] / "locks", trial.name)
    output.trim(trial)
    printed = output.read_output(trial).decode(errors="replace").rpartition(output.ATTEMPT)[2]
    return Remains(printed.partition("\n")[2], oom_kills())


def oom_kills() -> int:
    """How many processes this node's kernel has killed for want of memory, in a control group or not."""
    counters = Path("/proc/vmstat")
    found = re.search(r"^oom_kill (\d+)", counters.read_text() if counters.exists() else "", re.MULTILINE)
    return int(found[1]) if found else 0


def of_death(printed: str, rays_account: str, kernel_killed_one: bool) -> Failure:
    """`printed` includes the stack that faulthandler gives at a hang or a fatal signal."""
    if hang := re.search(r"Timeout \((\d+:\d+:\d+)[.\d]*\)!\n(?=Thread 0x)", printed):
        stack = printed[hang.end() :].rpartition("Thread 0x")[2].partition("\n")[2]  # the main thread is last
        summary = f"hung{_place(stack)}, with no progress for {hang[1]}"
        return Failure("hang", _report(summary, printed[: hang.start()], stack))
    if crash := re.search(r"Fatal Python error: (.*)", printed):
        words, stack = printed[: crash.start()], printed[crash.end() :].partition("Extension modules")[0]
        words = re.split(r"\*\*\* SIG[A-Z]+ received", words)[0]  # Ray's handler may have come first
        if not re.search(_HOST_FULL, words[-500:]):
            last = f": {words.strip().rpartition('\n')[2][:200]}" if words.strip() else ""
            summary = f"crashed with {_SIGNALS.get(crash[1], crash[1])}{_place(stack)}{last}"
            return Failure("crash", _report(summary, words, stack))
    notes = re.findall(MEMORY_NOTE.format(r"(\d+)", r"(\d+)"), printed)
    held, asked = map(int, notes[-1]) if notes else (0, 0)
    killed_by_ray = re.search(r"low on memory|OutOfMemoryError|NODE_OUT_OF_MEMORY", rays_account)
    if crash or killed_by_ray or kernel_killed_one or held > 1.5 * asked:
        holding = f", holding {held:,} MB" if held else ""
        return Failure("memory", _report(f"ran out of memory{holding}", printed, rays_account), held << 20)
    summary = "its worker died with no signal that it could report: it got SIGKILL, or called exit"
    return Failure("killed", _report(summary, printed, rays_account))


def _place(stack: str) -> str:
    frame = re.search(r'File "(.*)", line (\d+) in (.*)', stack)
    return f" in {frame[3]} ({Path(frame[1]).name}:{frame[2]})" if frame else ""


def _report(summary: str, printed: str, details: str) -> str:
    last_words = "\n".join(printed.strip()[-4000:].splitlines()[-_LAST_LINES:])
    parts = (summary, last_words and f"Its last words:\n{last_words}", details.strip("\n")[:8000])
    return "\n\n".join(filter(None, parts))
