"""Which of a sweep's trials one job takes, when jobs with and without GPUs serve the same folder."""

import time
from typing import Literal

from streamrl.errors import BadInput
from streamrl.launch import slurm
from streamrl.launch.slurm import Job
from streamrl.launch.snapshot import Snapshot
from streamrl.records import RunFolder, TrialRecord

SUCCESSOR = "-rest"  # ends the name of a job that has taken over from one with GPUs
IDLE_GPU_SECONDS = 120  # far more than the gap between one trial and the next


class Share:
    """A job that is alone takes every trial. One with a partner of the other kind takes only its own kind."""

    def __init__(self, folder: RunFolder, snapshot: Snapshot, job: Job, only: Literal["gpu", "cpu"] | None):
        self.only = only
        self._folder, self._snapshot, self._job = folder, snapshot, job
        self._gpu_used = time.monotonic()
        if self._partners(slurm.jobs(folder.path)) or (snapshot.needs_gpu and not job.gpus):
            self._keep_own_kind()

    def records(self) -> list[TrialRecord]:
        gpu, cpu = self._snapshot.gpu_trials, self._snapshot.cpu_trials
        return self._folder.trials({"gpu": gpu, "cpu": cpu, None: gpu + cpu}[self.only])

    def waiting(self) -> list[TrialRecord]:
        """Once this job's sweep has ended: the trials that haven't, and that no other job runs."""
        unended = [r for r in self.records() if r.state in ("pending", "interrupted", "running")]
        return [r for r in unended if r.state != "running" or self._is_mine(r)]  # a lock outlasts its node

    def narrow(self) -> bool:
        """Gives up the trials of the other kind if it is time to, and says whether it just has."""
        if self.only or not self._should_narrow():
            return False
        self._keep_own_kind()
        return True

    def _should_narrow(self) -> bool:
        """Whether this job's GPUs are idle, or a job with GPUs has come for the trials that want them."""
        if not self._job.gpus:  # a newcomer has left word, so Slurm is spared the question
            recent = [
                job for job in slurm.saved_jobs(self._folder.path) if job.updated >= self._job.submitted
            ]
            return bool(self._snapshot.gpu_trials and self._partners(recent))
        running = self._folder.trials(self._folder.running())
        mine = {record.id for record in running if self._is_mine(record)}
        uses_gpu = not mine.isdisjoint(self._snapshot.gpu_trials)
        if uses_gpu or not mine:  # with nothing running, the sweep is starting or ending
            self._gpu_used = time.monotonic()
        if uses_gpu or not self._snapshot.cpu_trials:
            return False
        idle = time.monotonic() - self._gpu_used > IDLE_GPU_SECONDS
        return idle or all(record.finished for record in self._folder.trials(self._snapshot.gpu_trials))

    def pass_on(self) -> str:
        """Sees that the trials which this job has given up have a job, and says which."""
        if not self._job.gpus:
            return "the trials that can use a GPU are left to the job that has some"
        left = sum(not record.finished for record in self._folder.trials(self._snapshot.cpu_trials))
        if not left:
            return "every trial that needs no GPU has finished"
        words = f"the trials that need no GPU ({left:,} left)"
        if partners := [job.id for job in self._partners(slurm.jobs(self._folder.path)) if job.live]:
            return f"{words} are left to job {', '.join(partners)}"
        try:
            return f"{words} go on in job {self._submit_successor()}, which has none"
        except BadInput as error:
            return f"{words} would keep its GPUs idle: submit them with a CPU profile ({error})"

    def _is_mine(self, record: TrialRecord) -> bool:
        return bool(record.attempts) and record.attempts[-1].get("job") == self._job.id

    def _keep_own_kind(self) -> None:
        self.only = self.only or ("gpu" if self._job.gpus else "cpu")

    def _partners(self, jobs: list[Job]) -> list[Job]:
        """Jobs of the other kind on the same trials, at any time since this one was submitted."""
        me = self._job
        others = [job for job in jobs if job.gpus != me.gpus and job.space == me.space]
        if me.gpus:  # each job of a submission has a successor of its own
            others = [job for job in others if job.snapshot != me.snapshot or job.name == me.name + SUCCESSOR]
        return [job for job in others if job.updated >= me.submitted or job.live]

    def _submit_successor(self) -> str:
        if not self._snapshot.without_gpus:
            raise BadInput("only `streamrl submit` can pass them on")
        me, folder = self._job, self._folder.path
        name = me.name + SUCCESSOR
        job_id = slurm.submit(*self._snapshot.without_gpus, f"--job-name={name}", "--chdir=/")
        log = str(slurm.log_path(folder, job_id))
        Job(job_id, name=name, snapshot=me.snapshot, space=me.space, log=log).save(folder)
        return job_id
