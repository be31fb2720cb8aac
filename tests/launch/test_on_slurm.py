"""On the two-node Slurm of cluster/test-cluster. Ray is slow to start, so each test shows several things."""

import json
import os
import re
import shutil
import stat
import sys
import tempfile
import urllib.error
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
import yaml

import streamrl as package
from streamrl.launch import slurm
from streamrl.records import RunFolder
from streamrl.shipped import shipped
from streamrl.spaces import load_space
from streamrl.trial.loop import Trial
from tests.launch.site import (
    OUTSIDE,
    OWN_ENVIRONMENT,
    Job,
    Sweep,
    administer,
    crashed,
    foreign_traffic,
    leftovers,
    run,
    streamrl,
    until,
)

pytestmark = pytest.mark.slurm
needs_stand_in_gpus = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")

# Loading this in a worker records what Ray granted, and holds the grant until the test has seen them all.
WITNESS = """
import json, os, time
import ray
from torch.optim import SGD

if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
    share = ray.get_runtime_context().get_assigned_resources()
    with open({grants!r}, "a") as file:
        print(json.dumps([os.environ["SLURM_JOB_ID"], os.environ["CUDA_VISIBLE_DEVICES"], share]), file=file)
    while os.path.exists({hold!r}):
        time.sleep(0.2)
"""


# Stands in for Apptainer: the same files and network, but none of Slurm's commands.
CONTAINER = """#!/bin/bash
echo "a banner"
export IN_CONTAINER=1
exec unshare --map-current-user --keep-caps --mount bash -ec '
    for name in sbatch scancel scontrol sinfo squeue srun; do mount --bind /dev/null /usr/bin/$name; done
    exec "$@"' container "$@"
"""


@pytest.fixture
def tmp_path():
    """Pytest's own lies in a folder that only root can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    if "TEST_CLUSTER" not in os.environ:
        pytest.fail("these tests run under cluster/test-cluster")
    monkeypatch.chdir(tmp_path)
    tempfile.gettempdir()  # which is kept, so the tests' own files stay out of the nodes' TMPDIR
    monkeypatch.setenv("TMPDIR", "/run/local")
    monkeypatch.setenv("RAY_worker_niceness", "0")  # on a busy machine they would starve
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("STREAMRL_PYTHON", sys.executable)
    yield
    for log in (
        path for path in tmp_path.rglob("*.log") if "wandb" not in path.parts
    ):  # pytest shows this if the test has failed
        print(f"--- {log}\n{log.read_text()[-12_000:]}")
    for user in ("researcher", "visitor", "root"):
        administer("scancel", f"--user={user}")
    until(lambda: not run("squeue", "-h").stdout, "an empty queue")


def sbatch(script, folder, *words, user="researcher"):
    usual = ["--parsable", "--nodes=2", "--cpus-per-task=1", "--mem=5G", "--time=2:00:00", "--output=%j.log"]
    job_id = run("sbatch", *usual, shipped("slurm") / script, *words, cwd=folder, user=user).stdout.strip()
    return Job(job_id, folder / f"{job_id}.log")


def assert_as_if_uninterrupted(sweep, specs):
    folder = RunFolder.create(sweep.folder / "uninterrupted")
    assert {trial.id for trial in sweep.trials()} == {spec.id for spec in specs}
    for spec in specs:
        with Trial(folder, spec) as trial:
            while not trial.finished:
                trial.advance()
        expected, actual = trial.record, RunFolder.open(sweep.out).trial(spec.id)
        assert len(expected.table("episodes")) > 20
        assert (actual.state, actual.csv("episodes")) == ("done", expected.csv("episodes"))


def preempt(*options):
    urgent = ["sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true"]
    run(*urgent, *options, user="visitor")


def assert_nothing_left(*sweeps):
    until(lambda: not run("squeue", "-h", "--states=COMPLETING").stdout, "the jobs' last moments")
    with suppress(AssertionError):
        until(lambda: not leftovers(), "the nodes to be clean", seconds=30)
    assert not leftovers()
    for sweep in sweeps:
        assert len(list((sweep.out / "slurm").rglob("*"))) < 20


def test_a_sweep_outlasts_a_time_limit_and_a_grace_time_as_it_was_submitted(tmp_path):
    # No checkpoint falls due by time, so all that is kept was saved on a signal.
    folder = tmp_path / """it's a "sweep": 100%j $HOME #1"""
    sweep = Sweep(folder, trials=2, agent="mine.py:Rule", checkpoint_seconds=86_400)
    (folder / "constants.py").write_text("DECAY = 0.5")
    sweep.code.write_text(
        "from constants import DECAY\n" + sweep.code.read_text().replace("0.5 * z", "DECAY * z")
    )
    specs = load_space(sweep.space).trials()
    checkout = tmp_path / "checkout"
    shutil.copytree(Path(package.__file__).parent, checkout / "streamrl")
    for name in ("slurm", "cluster"):  # laid out as in a wheel
        shutil.copytree(shipped(name), checkout / "streamrl" / name, dirs_exist_ok=True)
    job = sweep.submit(env={"PYTHONPATH": str(checkout)}, warning_seconds=1800, partition="graceful")
    for edited in (sweep.space, sweep.code, folder / "constants.py", checkout / "streamrl" / "__init__.py"):
        edited.write_text("raise SystemExit('edited since the submission')")

    trials = job.until(lambda: sweep.training(2), "training")
    assert {trial.attempts[0]["host"] for trial in trials} == {"n1", "n2"}
    assert json.loads(streamrl("status", sweep.out, "--json").stdout)["slurm"]["job_id"] == job.id
    administer("scontrol", "update", f"JobId={job.id}", "TimeLimit=30")  # so Slurm's own warning is due
    job.await_requeue(1)
    first = sweep.trials()
    assert all(t.state == "interrupted" and t.checkpoint_step == t.step > 0 for t in first)

    administer("scontrol", "update", f"JobId={job.id}", "TimeLimit=120")
    job.hurry()
    job.until(lambda: sweep.training(2, attempts=2), "training again")
    preempt("--nodes=2")  # for ten minutes only the job's steps are told, and then it would be cancelled
    job.await_requeue(2)
    for before, now in zip(first, sweep.trials(), strict=True):
        assert now.checkpoint_step == now.step > before.step

    sweep.release()
    job.hurry()
    assert job.ending() == ("COMPLETED", 0)
    assert job.field("RestartCnt") == "2"
    assert job.log.count("Stopped with 0 of 2 done") == 2
    assert "Finished with 2 of 2 done" in job.log
    assert {path.owner() for path in (sweep.out, *sweep.out.rglob("*"))} == {"researcher"}
    assert_as_if_uninterrupted(sweep, specs)
    assert_nothing_left(sweep)


def test_three_jobs_share_a_sweep_and_one_is_preempted(tmp_path):
    sweep = Sweep(tmp_path, trials=4, checkpoint_seconds=86_400)
    *jobs, spare = sweep.submit_all("--jobs=4", nodes=1, memory="6G", options="--begin=now+1day")
    for job in jobs:
        job.hurry()
    trials = jobs[0].until(lambda: sweep.training(3), "training")
    assert {trial.attempts[0]["job"] for trial in trials} == {job.id for job in jobs}
    listed = [(job.id, job.state, job.reason) for job in slurm.jobs(sweep.out)]
    assert listed == [*((job.id, "running", "") for job in jobs), (spare.id, "pending", "BeginTime")]

    hosts = Counter(trial.attempts[0]["host"] for trial in trials)
    (moved,) = (trial for trial in trials if hosts[trial.attempts[0]["host"]] == 1)
    preempted = sweep.job(moved.attempts[0]["job"])
    preempt(f"--nodelist={moved.attempts[0]['host']}")
    preempted.await_requeue(1)
    administer("scontrol", "hold", preempted.id)
    saved = RunFolder.open(sweep.out).trial(moved.id)
    assert (saved.state, saved.checkpoint_step > 0) == ("interrupted", True)

    sweep.release()
    assert [job.ending() for job in jobs if job != preempted] == [("COMPLETED", 0)] * 2
    assert [job.ending()[0] for job in (preempted, spare)] == ["CANCELLED"] * 2  # nothing is left for them
    assert sorted(len(trial.attempts) for trial in sweep.trials()) == [1, 1, 1, 2]
    assert_as_if_uninterrupted(sweep, load_space(sweep.space).trials())
    assert_nothing_left(sweep)


def test_a_lost_node_costs_only_its_trials_last_interval(tmp_path):
    sweep = Sweep(tmp_path / "back\\slash and\nnewline", trials=2, checkpoint_seconds=2)
    interactive = ["srun", "--gres=gpu:1", "--mem-per-cpu=1000"]  # which must not pass on to the sweep's job
    job = sweep.submit(prefix=interactive, setup="export RAY_health_check_timeout_ms=4000")  # for less wait
    job.until(lambda: all(trial.checkpoint_step for trial in sweep.trials()), "checkpoints")
    with crashed("n2"):
        (lost,) = (trial for trial in sweep.trials() if trial.attempts[0]["host"] == "n2")
        for lock in (sweep.out / "locks").glob(f"{lost.id}.*"):
            os.utime(lock, (0, 0))  # spares the wait for its lease to run out
        sweep.release()
        assert job.ending() == ("COMPLETED", 0)
    assert job.field("RestartCnt") == "0"
    _, moved = RunFolder.open(sweep.out).trial(lost.id).attempts
    assert moved["host"] == "n1"
    assert moved["step"] >= lost.checkpoint_step > 0
    assert "the sweep is complete" in job.log
    assert_as_if_uninterrupted(sweep, load_space(sweep.space).trials())


def test_the_loss_of_the_first_node_requeues_the_job(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    # By default a worker's Ray waits three minutes for a silent head.
    patience = "RAY_grpc_client_keepalive_timeout_ms=10000 RAY_gcs_rpc_server_reconnect_timeout_s=10"
    job = sweep.submit(setup=f"export {patience}")
    job.until(lambda: "Ray is up" in job.log, "Ray's start")
    with crashed(job.field("BatchHost")):
        job.await_requeue(1)
    assert_nothing_left()


def test_two_sweeps_share_nodes_keep_to_them_and_one_outlives_the_other(tmp_path, monkeypatch):
    kept = Sweep(tmp_path / "kept", trials=2, agent="mine.py:Rule", **OWN_ENVIRONMENT)
    cancelled = Sweep(tmp_path / "cancelled", trials=2, **OWN_ENVIRONMENT)
    with foreign_traffic() as seen:
        run("srun", "--nodelist=n2", "bash", "-c", f"echo >/dev/udp/{OUTSIDE}/9")  # the watch does see
        for variable in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(variable, f"http://{OUTSIDE}:3128")
        plain = sbatch("sweep.sbatch", kept.folder, "space.yaml", "lr=1e-3", "--out", "run")
        doomed = cancelled.submit()
        plain.until(lambda: kept.training(2), "training")
        doomed.until(lambda: cancelled.training(2), "training")
        run("scancel", doomed.id)
        assert doomed.ending()[0] == "CANCELLED"
        assert [trial.state for trial in kept.trials()] == ["running"] * 2
        kept.release()
        assert plain.ending() == ("COMPLETED", 0)
    assert seen == {(OUTSIDE, 9)}
    assert [(t.state, len(t.attempts), t.config["lr"]) for t in kept.trials()] == [("done", 1, 1e-3)] * 2
    assert_as_if_uninterrupted(kept, load_space(kept.space, ["lr=1e-3"]).trials())
    for trial in cancelled.trials():
        assert (trial.state, trial.checkpoint_step) == ("interrupted", trial.step) and trial.step
    assert not re.search("Traceback|SIGTERM received", doomed.log)  # either would be a crash
    assert (doomed.field("State"), doomed.field("RestartCnt")) == ("CANCELLED", "0")
    assert_nothing_left(kept, cancelled)


def test_a_standing_cluster_needs_its_token_and_a_folder_that_lasts(tmp_path):
    sweep = Sweep(tmp_path / "mine", trials=1, owner="visitor")  # who has no home folder
    job = sbatch("cluster.sbatch", sweep.folder, user="visitor")
    job.until(lambda: "scancel" in job.log, "the directions")
    exports = "\n".join(re.findall(r"^  (export .*)", job.log, re.MULTILINE))
    address, token_path = re.search(r"ADDRESS=(\S+).*PATH=(\S+)", exports, re.DOTALL).groups()
    token = Path(token_path).read_text()
    assert stat.S_IMODE(Path(token_path).stat().st_mode) == 0o600

    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    intruder = json.dumps({"entrypoint": f"touch {tmp_path}/intruded"}).encode()
    for headers, code in (({}, 401), ({"Authorization": "Bearer wrong"}, 403)):
        with pytest.raises(urllib.error.HTTPError) as refusal:
            direct.open(urllib.request.Request(f"{address}/api/jobs/", intruder, headers))
        assert refusal.value.code == code

    def ray_job_submit(words, **options):
        command = f"{exports}\n{Path(sys.executable).with_name('ray')} job submit {words}"
        return run("bash", "-c", command, user="visitor", cwd=sweep.folder, **options)

    lost = ray_job_submit("--working-dir . -- streamrl sweep space.yaml --out run", check=False)
    assert lost.returncode and "which Ray deletes" in lost.stdout
    ray_job_submit('--no-wait --working-dir . -- exec streamrl sweep space.yaml --out "$PWD/run"')
    job.until(lambda: sweep.training(1), "training")
    assert not (tmp_path / "intruded").exists()

    commands = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert sum("raylet/raylet" in command for command in commands) == 2
    assert not any(token in command for command in commands)
    temps = [path for path in leftovers() if isinstance(path, Path)]
    assert [stat.S_IMODE(temp.stat().st_mode) for temp in temps] == [0o700] * 2
    holders = run("grep", "-rlF", "--devices=skip", "-f", token_path, *temps, tmp_path, user="root").stdout
    assert set(holders.splitlines()) == {token_path, *(str(temp / "token") for temp in temps)}

    run("scancel", job.id, user="visitor")
    job.ending()
    assert all(t.state == "interrupted" and t.checkpoint_step == t.step > 0 for t in sweep.trials())
    assert not Path(token_path).exists()
    assert_nothing_left()


@needs_stand_in_gpus
def test_a_gpu_that_does_not_work_ends_the_job_with_the_fix(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    sweep.space.write_text("base: {agent: ppo, env: gym/CartPole-v1}")
    job = sweep.submit(gpus=1, gpu_type="v100", nodes=1, memory="10G")
    assert job.ending() == ("FAILED", 2)
    assert re.search(r"gpu +FAILED .*pip install .*torch==2\.14\.\d\+cu126", job.log)
    assert [trial.state for trial in sweep.trials()] == ["pending"]


@needs_stand_in_gpus
def test_a_gpu_and_a_cpu_profile_each_take_their_own_trials(tmp_path):
    sweep, grants = Sweep(tmp_path, trials=1), tmp_path / "grants"
    gpus_held = tmp_path / "gpus-held"
    gpus_held.touch()
    (tmp_path / "witness.py").write_text(WITNESS.format(grants=str(grants), hold=str(gpus_held)))
    ppo = {"agent": "ppo", "env": "gym/CartPole-v1", "optimizer": "witness.py:SGD", "seeds": 2}
    streaming = yaml.safe_load(sweep.space.read_text())["base"]
    sweep.space.write_text(yaml.safe_dump({"variants": {"ppo": ppo, "streaming": streaming}}))
    waiting = {"nodes": 1, "cpus": 2, "memory": "10G", "options": "--begin=now+1day"}
    on_cpu = sweep.submit(**waiting)
    on_gpu = sweep.submit(**waiting, gpus=1, trials_per_gpu=2, setup="export STREAMRL_SKIP_CHECKS=gpu")
    for job in (on_cpu, on_gpu):
        job.hurry()

    on_gpu.until(lambda: grants.exists() and grants.read_text().count("\n") == 2, "grants")
    granted = [json.loads(line) for line in grants.read_text().splitlines()]
    assert [(job, device, share["GPU"]) for job, device, share in granted] == [(on_gpu.id, "0", 0.5)] * 2
    gpus_held.unlink()
    assert on_gpu.ending() == ("FAILED", 1)  # the sweep's own status: the cards are stand-ins
    assert on_cpu.field("State") == "RUNNING"
    sweep.release()
    assert on_cpu.ending() == ("COMPLETED", 0)
    for trial in sweep.trials():
        if trial.variant == "ppo":
            assert (trial.state, trial.step) == ("failed", 0)
            assert "can't use a GPU" in trial.error
        else:
            assert (trial.state, trial.attempts[0]["job"]) == ("done", on_cpu.id)


def test_a_job_gives_its_gpus_back_when_only_streaming_trials_are_left(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    job = sweep.submit(nodes=1, gpus=2)
    assert job.ending() == ("COMPLETED", 0)
    successor = sweep.job(re.search(r"go on in job (\d+)", job.log)[1])
    assert ("gpu" in job.field("tres-per-node"), "gpu" in successor.field("tres-per-node")) == (True, False)
    sweep.release()
    assert successor.ending() == ("COMPLETED", 0)
    assert [trial.state for trial in sweep.trials()] == ["done"]


def test_a_hung_and_a_crashing_trial_fail_alone_in_a_container_with_offline_wandb(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    sweep.release()
    base = {"agent": "q_lambda", "steps": 1500, "stall_seconds": 15}
    variants = {name: {"env": f"gym/mine.py:{name}"} for name in ("hangs", "crashes", "environment")}
    sweep.space.write_text(yaml.safe_dump({"base": base, "variants": variants}))
    container = tmp_path / "container"
    container.write_text(CONTAINER)
    container.chmod(0o755)
    setup = f"export WANDB_MODE=offline RUNTIME={container}"
    job = sweep.submit(memory="6G", container=f"$RUNTIME {sys.executable}", wandb="p", setup=setup)

    assert job.ending() == ("FAILED", 1)
    assert job.field("RestartCnt") == "0"
    hung, crashing, sound = ({t.variant: t for t in sweep.trials()}[name] for name in variants)
    assert (hung.state, crashing.state, sound.state) == ("failed", "failed", "done")
    assert "in hang" in hung.error
    assert "SIGABRT" in crashing.error
    assert "its last words, in a container" in streamrl("logs", sweep.out, crashing.id).stdout
    assert any(sound.id.encode() in path.read_bytes() for path in sweep.out.rglob("*.wandb"))
    assert_nothing_left(sweep)


def test_allocations_that_make_no_progress_stop_the_job_for_good(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    job = sweep.submit(nodes=1, setup="export RAY_OVERRIDE_RESOURCES=unreadable")  # so Ray never starts
    for count in (1, 2):
        job.await_requeue(count)
        job.hurry()
    assert job.ending() == ("FAILED", 1)
    assert "3 allocations in a row made no progress" in job.log


def test_slurms_refusal_is_passed_on_and_a_second_job_waits_for_the_first(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "urgent")  # a site's default, which the profile overrides
    sweep = Sweep(tmp_path, trials=1)
    refused = streamrl(
        "submit", sweep.space, "--profile=v100", "--partition=nowhere", "--out", sweep.out, check=False
    )
    assert refused.returncode == 2
    assert "invalid partition" in refused.stderr.lower()
    assert not sweep.out.exists()

    earlier = run("sbatch", "--parsable", "--output=/dev/null", "--wrap=true").stdout.strip()
    comment = """it's "#1" \\ $HOME"""
    options = [f"--comment={comment}", f"--dependency=after:{earlier}"]
    profile = {"partition": "main", "setup": "sleep 600", "options": options}
    first, second = (sweep.submit(**profile) for _ in range(2))
    first.until(
        lambda: first.field("State") == "RUNNING" and second.field("Reason") == "Dependency", "its start"
    )
    assert (first.field("Comment"), first.field("Partition")) == (comment, "main")

    words = ["submit", sweep.space, "--profile=site.yaml", "--out", sweep.out]
    colleague = streamrl(*words, user="visitor", check=False)
    assert (colleague.returncode, "can't write" in colleague.stderr) == (2, True)
    assert [job.id for job in slurm.jobs(sweep.out)] == [first.id, second.id]

    script = sweep.submit_command("--dry-run", **profile)
    by_hand = Job(run("sbatch", "--parsable", input=script, cwd=tmp_path).stdout.strip(), None)
    for name in ("Comment", "Name", "TimeLimit", "NumCPUs", "MinMemory"):
        assert by_hand.field(name) == second.field(name)
