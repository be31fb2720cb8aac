"""One allocation of a sweep's job: start Ray, run the sweep, and requeue if it has work left."""

import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.cluster import NotStarted, Signals, Unfit, ray_cluster
from streamrl.launch.driver import run_sweep
from streamrl.launch.node import say
from streamrl.launch.share import SUCCESSOR, Share
from streamrl.launch.snapshot import Snapshot, check_libraries, unpacked
from streamrl.records import RunFolder, TrialRecord
from streamrl.sweep.request import Request
from streamrl.trial.signals import STOPPED

MAX_IDLE_ALLOCATIONS = 3


class Allocation:
    def __init__(self, path: Path) -> None:
        self._signals, self._path = Signals(), path
        snapshot = Snapshot.read(path)
        if snapshot is None:
            raise BadInput(f"{path} has lost its request.json. Submit the sweep again.")
        self._request = Request.parse(snapshot.words)
        self._folder = RunFolder.open(self._request.out)
        job_id, out = os.environ["SLURM_JOB_ID"], self._request.out
        saved, log = slurm.saved_job(out, job_id), slurm.log_path(out, job_id)
        job = saved if saved and saved.snapshot == path.name else slurm.Job(job_id, snapshot=path.name)
        name = os.environ["SLURM_JOB_NAME"]
        # An exclusive job is also given GPUs that its profile never asked for.
        asked = path.name == f"job-{job_id}" or (snapshot.without_gpus and not name.endswith(SUCCESSOR))
        self._job = replace(
            job,
            name=name,
            gpus=bool(asked and slurm.gpus_on_node()),
            space=snapshot.digest,
            allocation=job.allocation + 1,
            nodes=os.environ["SLURM_JOB_NODELIST"],
            log=str(log) if log.exists() else "",
        )
        self._share = Share(self._folder, snapshot, self._job, self._request.only)
        self._left_to_others = ""

    def run(self) -> int:
        """The job's exit status."""
        job, signals = self._job, self._signals
        self._enter("running", f"job {job.id}, allocation {job.allocation}, on {job.nodes}")
        before = {record.id: _saved_steps(record) for record in self._share.records()}
        try:
            status = self._sweep()
        except BadInput as error:
            self._enter("failed", str(error))
            return 2
        if status == 2:
            self._enter("failed", "the sweep was refused; see the job's log")
            return 2
        if status == 0 or (status == 1 and not self._share.waiting()):  # a driver that crashes gives 1 too
            return self._finish(status)
        mine = [record for record in self._share.records() if _has_run(record, job.id)]
        if any(_saved_steps(record) > before.get(record.id, 0) for record in mine):
            self._job = replace(job, idle_allocations=0)
        elif not (signals.ended_by_slurm or signals.in_grace_time):  # preemption is no fault of the sweep's
            self._job = replace(job, idle_allocations=job.idle_allocations + 1)
        if signals.ended_by_slurm:  # it requeues a preempted job itself
            self._enter("stopped", "Slurm has ended this allocation")
            return STOPPED
        if (idle := self._job.idle_allocations) >= MAX_IDLE_ALLOCATIONS:
            advice = "Fix what the job's log shows, or raise the time limit, and submit again."
            self._enter(
                "failed", f"stopping for good: {idle} allocations in a row made no progress. {advice}"
            )
            return 1
        self._enter("requeued", "requeueing")
        if not self._requeue():
            self._enter("stopped", "Slurm won't requeue this job. Submit the same command again to go on.")
        return STOPPED

    def tidy(self) -> None:
        shutil.rmtree(unpacked(self._request.out, self._job.id), ignore_errors=True)

    def _sweep(self) -> int | None:
        """The sweep's exit status, or None if it gave none."""
        share, request = self._share, self._request
        if share.narrow():
            self._pass_on()
        if all(record.finished for record in share.records()):
            return 0
        checks = [f"--out={request.out}", f"--trials-per-gpu={request.trials_per_gpu or 1}"]
        checks += [f"--wandb={request.wandb}"] if request.wandb else []
        try:
            with ray_cluster(self._signals, checks) as cluster:
                check_libraries(self._path, cluster.head.libraries)
                while True:
                    own = replace(request, only=share.only, exit_when_idle=True)
                    status = run_sweep(cluster, own, self._signals, share.narrow)
                    if share.only == own.only or self._signals.stopping:
                        return status
                    self._pass_on()  # only now, or a job that starts at once would find them taken
                    if not share.waiting():
                        return int(any(record.state == "failed" for record in share.records()))
        except (NotStarted, OSError, slurm.Refused) as error:
            # At first the set-up is to blame. Later it is more likely one bad node, and worth another try.
            if isinstance(error, Unfit) and self._job.allocation == 1:
                raise BadInput(str(error)) from None
            say(str(error))
            return None

    def _pass_on(self) -> None:
        self._left_to_others = self._share.pass_on()
        say(self._left_to_others)

    def _finish(self, status: int) -> int:
        complete = all(record.finished or record.state == "pruned" for record in self._folder.trials())
        ending = "the sweep is complete" if complete else "this job has no work left"
        message = "the sweep ended with failures" if status else ending
        self._enter(
            "failed" if status else "complete", "; ".join(filter(None, [message, self._left_to_others]))
        )
        if not any(record.state in ("pending", "interrupted", "running") for record in self._share.records()):
            self._cancel_siblings()
        return status

    def _cancel_siblings(self) -> None:
        """Those in the queue would only start in order to end."""
        me, out = self._job, self._request.out
        for job in slurm.jobs(out):
            if (job.snapshot, job.gpus, job.state) == (me.snapshot, me.gpus, "pending"):
                with suppress(BadInput):
                    slurm.call("scancel", "--state=PENDING", job.id)
                    replace(job, state="complete", reason="", message=f"job {me.id} left it no work").save(
                        out
                    )

    def _enter(self, state: str, message: str) -> None:
        say(message)
        self._job = replace(self._job, state=state, message="" if state == "running" else message)
        self._job.save(self._request.out)

    def _requeue(self) -> bool:
        for _ in range(5):  # a busy controller times out now and then
            try:
                slurm.requeue(self._job.id)
                return True
            except BadInput as error:
                if self._signals.ended_by_slurm:  # the requeue's own TERM can reach scontrol
                    return True
                say(str(error))
                time.sleep(10)
        return False


def _has_run(record: TrialRecord, job_id: str) -> bool:
    return any(attempt.get("job") == job_id for attempt in record.attempts)


def _saved_steps(record: TrialRecord) -> int:
    return record.step + 1 if record.finished else record.checkpoint_step
