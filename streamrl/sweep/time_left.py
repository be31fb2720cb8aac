"""The time that a folder's trials still need, from the speed that each kind has shown. Light to import."""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

from streamrl.records import TrialRecord

_OWN_SPEED_SECONDS = 30  # after which a trial's speed says more of it than its kind's does
_WARM_UP_COST = 0.1  # of a step before `learning_starts`, which only acts


@dataclass
class _Timing:
    work: float = 0
    seconds: float = 0
    on_gpu: bool = False


def seconds_left(records: Iterable[TrialRecord], forecast: Mapping[str, int]) -> dict[str, float] | None:
    """When each unfinished trial will end, if as many go on running as now.

    None while nothing runs, or some agent has yet to be timed.
    """
    records = list(records)
    timings: dict[Hashable, _Timing] = defaultdict(_Timing)
    for record in records:
        if (own := _timing(record)).work:
            for kind in _kinds(record):
                timings[kind].work += own.work
                timings[kind].seconds += own.seconds
                timings[kind].on_gpu |= own.on_gpu
    left = [r for r in records if r.state in ("running", "interrupted", "pending")]
    left.sort(key=lambda r: (r.state != "running", r.state == "pending", r.config["seed"]))
    free_at: dict[bool, list[float]] = {False: [], True: []}  # of each core, and each share of a GPU
    ends = {}
    for record in left:
        timing = next((timings[kind] for kind in _kinds(record) if kind in timings), None)
        if timing is None:
            return None
        running, slots = record.state == "running", free_at[timing.on_gpu]
        if running and (own := _timing(record)).work and own.seconds > _OWN_SPEED_SECONDS:
            timing = own
        goal = forecast.get(record.id, int(record.config["steps"]))
        work = _work(record, record.step if running else record.checkpoint_step, goal)
        width = 1 if timing.on_gpu else int(record.config.get("threads", 1))
        if not running and not slots:
            return None
        taken = [0.0] * width if running else [heapq.heappop(slots) for _ in range(min(width, len(slots)))]
        ends[record.id] = max(taken) + work * timing.seconds / timing.work
        for _ in taken:
            heapq.heappush(slots, ends[record.id])
    return ends or None


def _timing(record: TrialRecord) -> _Timing:
    """Of its latest attempt, with evaluations and checkpoints."""
    if not record.attempts or not record.attempt_seconds:
        return _Timing()
    attempt = record.attempts[-1]
    work = _work(record, attempt["step"], record.step)
    return _Timing(work, record.attempt_seconds, attempt.get("device") == "cuda")


def _work(record: TrialRecord, start: int, end: int) -> float:
    warm_up = max(0, min(end, int(record.config.get("learning_starts", 0))) - start)
    return max(0, end - start) - (1 - _WARM_UP_COST) * warm_up


def _kinds(record: TrialRecord) -> tuple[Hashable, ...]:
    """From the narrowest. Real-valued settings, such as step sizes, cost no time."""
    config = record.config
    sizes = tuple(
        sorted((k, v) for k, v in config.items() if not isinstance(v, float) and k not in ("seed", "env"))
    )
    family = str(config["env"]).partition("/")[0]
    return (sizes, config["env"]), (sizes, family), (config["agent"], family)
