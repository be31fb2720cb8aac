"""Which trials a job takes, judged from the folder alone."""

import pytest

from streamrl.launch import share as sharing
from streamrl.launch import slurm
from streamrl.launch.share import Share
from streamrl.launch.slurm import Job
from streamrl.launch.snapshot import Snapshot
from streamrl.records import RunFolder
from streamrl.spaces import resolve

LONG_AGO = "2001-01-01T00:00:00+00:00"
PPO, STREAMING = (resolve({"agent": agent, "env": "minatar/breakout"}) for agent in ("ppo", "stream_q"))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # with no Slurm to ask, each job is as it last said
    folder = RunFolder.create(tmp_path)
    folder.add([PPO, STREAMING])
    (tmp_path / "slurm").mkdir()
    return folder


def share_of(folder, gpus, needs_gpu=False, **job):
    snapshot = Snapshot([], [PPO.id], [STREAMING.id], needs_gpu, [])
    return Share(folder, snapshot, Job("1", gpus=gpus, snapshot="mine", space="s", **job), None)


@pytest.mark.parametrize(("gpus", "own"), [(True, PPO), (False, STREAMING)])
def test_only_a_job_of_the_other_kind_on_the_same_trials_is_a_partner(folder, gpus, own):
    Job("2", gpus=gpus, space="s").save(folder.path)
    Job("3", gpus=not gpus, space="other trials").save(folder.path)
    Job("4", "failed", gpus=not gpus, space="s").save(folder.path)
    later = "2999-01-01T00:00:00+00:00"
    assert len(share_of(folder, gpus, submitted=later).records()) == 2
    # It has ended since this one was submitted: what failed on a GPU must not move to the CPU.
    assert [record.id for record in share_of(folder, gpus, submitted=LONG_AGO).records()] == [own.id]


def test_a_job_without_gpus_never_takes_a_trial_that_needs_one(folder):
    assert share_of(folder, gpus=False, needs_gpu=True).only == "cpu"


def test_a_job_without_gpus_makes_way_for_one_that_has_some(folder):
    share = share_of(folder, gpus=False)
    assert not share.narrow()
    Job("2", gpus=True, space="s").save(folder.path)
    assert (share.narrow(), share.only, share.narrow()) == (True, "cpu", False)


@pytest.mark.parametrize(("job_with_ppo", "narrows"), [("1", False), ("2", True)])
def test_a_job_whose_own_gpus_are_idle_gives_up_the_rest(folder, monkeypatch, job_with_ppo, narrows):
    share = share_of(folder, gpus=True)
    with folder.writer(PPO) as ppo, folder.writer(STREAMING) as streaming:
        for writer, job in ((ppo, job_with_ppo), (streaming, "1")):
            writer.update(state="running", attempts=[{"job": job, "step": 0, "exact": True, "versions": {}}])
        assert {record.id for record in share.waiting()} == {STREAMING.id} | (set() if narrows else {PPO.id})
        assert not share.narrow()
        monkeypatch.setattr(sharing, "IDLE_GPU_SECONDS", 0)
        assert share.narrow() == narrows
    assert "submit them with a CPU profile" in share.pass_on()
    Job("3", space="s").save(folder.path)
    assert share.pass_on().endswith("left to job 3")


def test_a_job_that_runs_stands_for_the_folder_and_an_older_versions_note_is_read(folder):
    (folder.path / "slurm" / "job.json").write_text('{"job_id": "9", "state": "running", "allocation": 2}')
    Job("10", "complete").save(folder.path)
    assert [job.id for job in slurm.jobs(folder.path)] == ["9", "10"]
    assert slurm.describe(folder.path) == {"job_id": "9", "state": "running", "allocation": 2}
