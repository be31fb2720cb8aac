"""On the two-node Slurm of cluster/test-cluster. Ray is slow to start, so each test shows several things."""

import json
import math
import os
import re
import shutil
import stat
import sys
import time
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
from streamrl.records import RunFolder
from streamrl.shipped import shipped
from streamrl.spaces import load_space
from streamrl.trial.loop import Trial
from tests.launch.site import (
    OUTSIDE,
    OWN_ENVIRONMENT,
    Job,
    Sweep,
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
import json, os, socket, time
import ray
from torch.optim import SGD

if ray.is_initialized() and ray.get_runtime_context().get_actor_id():
    share = ray.get_runtime_context().get_assigned_resources()
    with open({grants!r}, "a") as file:
        print(json.dumps([socket.gethostname(), os.environ["CUDA_VISIBLE_DEVICES"], share]), file=file)
    while os.path.exists({hold!r}):
        time.sleep(0.2)
"""


@pytest.fixture(autouse=True)
def cluster(tmp_path, monkeypatch):
    if "TEST_CLUSTER" not in os.environ:
        pytest.fail("these tests run under cluster/test-cluster")
    monkeypatch.setenv("TMPDIR", "/run/local")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("STREAMRL_PYTHON", sys.executable)
    yield
    for log in tmp_path.rglob("*.log"):  # pytest shows this if the test has failed
        print(f"--- {log}\n{log.read_text()[-12_000:]}")
    run("scancel", "--user=root")
    until(lambda: not run("squeue", "-h").stdout, "an empty queue")


def sbatch(script, folder, *words, options=()):
    usual = ["--parsable", "--nodes=2", "--cpus-per-task=1", "--mem=6G", "--time=2:00:00", "--output=%j.log"]
    job_id = run("sbatch", *usual, *options, shipped("slurm") / script, *words, cwd=folder).stdout.strip()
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


def assert_nothing_left():
    with suppress(AssertionError):
        until(lambda: not leftovers(), "the nodes to be clean")
    assert not leftovers()


def test_a_sweep_outlasts_a_time_limit_and_a_preemption_as_it_was_submitted(tmp_path):
    # No checkpoint falls due by time, so all that is kept was saved on a signal.
    folder = tmp_path / """it's a "sweep": 100%j $HOME #1"""
    sweep = Sweep(folder, trials=2, agent="mine.py:Rule", checkpoint_seconds=86_400)
    specs = load_space(sweep.space).trials()
    checkout = tmp_path / "checkout"
    shutil.copytree(Path(package.__file__).parent, checkout / "streamrl")
    for name in ("slurm", "cluster"):  # laid out as in a wheel
        shutil.copytree(shipped(name), checkout / "streamrl" / name, dirs_exist_ok=True)
    job = sweep.submit(env=os.environ | {"PYTHONPATH": str(checkout)}, warning_seconds=1800)
    for edited in (sweep.space, sweep.code, checkout / "streamrl" / "__init__.py"):
        edited.write_text("raise SystemExit('edited since the submission')")

    trials = job.until(lambda: sweep.training(2), "training")
    assert {trial.attempts[0]["host"] for trial in trials} == {"n1", "n2"}
    assert json.loads(streamrl("status", sweep.out, "--json").stdout)["slurm"]["job_id"] == job.id
    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=30")  # so Slurm's own warning is due
    job.await_requeue(1)
    first = sweep.trials()
    assert all(t.state == "interrupted" and t.checkpoint_step == t.step > 0 for t in first)

    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=120")
    job.hurry()
    job.until(lambda: sweep.training(2, attempts=2), "training again")
    run("sbatch", "--partition=urgent", "--nodes=2", "--exclusive", "--output=/dev/null", "--wrap=true")
    job.await_requeue(2)
    for before, now in zip(first, sweep.trials(), strict=True):
        assert now.checkpoint_step == now.step > before.step

    sweep.release()
    job.hurry()
    assert job.ending() == ("COMPLETED", 0)
    assert job.field("RestartCnt") == "2"
    assert job.log.count("Stopped with 0 of 2 done") == 2
    assert "Finished with 2 of 2 done" in job.log
    assert_as_if_uninterrupted(sweep, specs)
    assert_nothing_left()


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
    assert all(t.state == "interrupted" and t.checkpoint_step == t.step > 0 for t in cancelled.trials())
    assert not re.search("Traceback|SIGTERM received", doomed.log)  # either would be a crash
    assert (doomed.field("State"), doomed.field("RestartCnt")) == ("CANCELLED", "0")
    assert_nothing_left()


def test_a_standing_cluster_takes_jobs_only_with_its_token(tmp_path):
    sweep = Sweep(tmp_path / "mine", trials=1)
    job = sbatch("cluster.sbatch", sweep.folder)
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

    ray = Path(sys.executable).with_name("ray")
    entrypoint = "sh -c 'echo $HOME >home; streamrl sweep space.yaml --out run'"
    run("bash", "-c", f"{exports}\n{ray} job submit --no-wait -- {entrypoint}")
    job.until(lambda: sweep.training(1), "training")
    assert (sweep.folder / "home").read_text().strip() == str(Path.home())
    assert not (tmp_path / "intruded").exists()

    commands = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    assert sum("raylet/raylet" in command for command in commands) == 2
    assert not any(token in command for command in commands)
    temps = [path for path in leftovers() if isinstance(path, Path)]
    assert [stat.S_IMODE(temp.stat().st_mode) for temp in temps] == [0o700] * 2
    holders = run("grep", "-rlF", "--devices=skip", "-f", token_path, *temps, tmp_path, check=False).stdout
    assert set(holders.splitlines()) == {token_path, *(str(temp / "token") for temp in temps)}

    run("scancel", job.id)
    job.ending()
    assert all(t.state == "interrupted" and t.checkpoint_step == t.step > 0 for t in sweep.trials())
    assert not Path(token_path).exists()
    assert_nothing_left()


@needs_stand_in_gpus
def test_a_gpu_that_does_not_work_ends_the_job_with_the_fix(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    job = sweep.submit(gpus=1, gpu_type="v100", nodes=1)
    assert job.ending() == ("FAILED", 2)
    assert "cu126" in Path(re.search(r"gpu +FAILED .*pip install -c (\S+)", job.log)[1]).read_text()
    assert [trial.state for trial in sweep.trials()] == ["pending"]


@needs_stand_in_gpus
def test_trials_share_gpus_and_streaming_fills_the_cores_left(tmp_path):
    sweep, grants = Sweep(tmp_path, trials=1), tmp_path / "grants"
    (tmp_path / "witness.py").write_text(WITNESS.format(grants=str(grants), hold=str(sweep.hold)))
    ppo = {"agent": "ppo", "env": "gym/CartPole-v1", "optimizer": "witness.py:SGD", "seeds": 3}
    streaming = yaml.safe_load(sweep.space.read_text())["base"] | {"seeds": 2}
    sweep.space.write_text(yaml.safe_dump({"variants": {"ppo": ppo, "streaming": streaming}}))
    job = sweep.submit(cpus=2, memory="8G", gpus=1, trials_per_gpu=2, setup="export STREAMRL_SKIP_CHECKS=gpu")

    job.until(lambda: grants.exists() and grants.read_text().count("\n") == 3 and sweep.training(1), "grants")
    granted = [json.loads(line) for line in grants.read_text().splitlines()]
    assert all((device, share["GPU"], share["CPU"]) == ("0", 0.5, 1) for _, device, share in granted)
    running = [trial for trial in sweep.trials() if trial.variant == "streaming" and trial.state == "running"]
    hosts = Counter([*(host for host, _, _ in granted), *(trial.attempts[0]["host"] for trial in running)])
    assert hosts == {"n1": 2, "n2": 2}

    sweep.release()
    assert job.ending() == ("FAILED", 1)  # the sweep's own status: the cards are stand-ins
    for trial in sweep.trials():
        if trial.variant == "ppo":
            assert (trial.state, trial.step) == ("failed", 0)
            assert "can't use a GPU" in trial.error
        else:
            assert trial.state == "done"


def test_a_trial_that_hangs_does_not_cost_the_requeue(tmp_path):
    sweep = Sweep(tmp_path, trials=1)
    submitted = time.monotonic()
    job = sweep.submit(nodes=1)
    job.until(lambda: sweep.training(1), "training")
    sweep.hold.write_text("3600")
    job.until(lambda: (tmp_path / "asleep-3600").exists(), "the hang")
    minutes = math.ceil((time.monotonic() - submitted + 20) / 60)
    run("scontrol", "update", f"JobId={job.id}", f"TimeLimit={minutes}")
    run("scancel", "--batch", "--signal=USR1", job.id)
    job.until(lambda: "s to stop" in job.log, "the warning")
    run("scontrol", "update", f"JobId={job.id}", "TimeLimit=120")  # so that a slow machine isn't raced
    job.await_requeue(1)
    assert "hasn't stopped in time" in job.log
    assert_nothing_left()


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

    comment = """it's "#1" \\ $HOME"""
    profile = {"partition": "main", "setup": "sleep 600", "options": f"--comment={comment}"}
    first, second = (sweep.submit(**profile) for _ in range(2))
    first.until(
        lambda: first.field("State") == "RUNNING" and second.field("Reason") == "Dependency", "its start"
    )
    assert (first.field("Comment"), first.field("Partition")) == (comment, "main")

    script = sweep.submit_command("--dry-run", **profile)
    by_hand = Job(run("sbatch", "--parsable", input=script, cwd=tmp_path).stdout.strip(), None)
    for name in ("Comment", "Name", "TimeLimit", "NumCPUs", "MinMemory"):
        assert by_hand.field(name) == second.field(name)
