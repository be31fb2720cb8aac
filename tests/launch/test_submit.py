"""What `submit` does before Slurm is involved."""

import os
import random
import subprocess
import sys

import pytest

from streamrl.cli.main import main
from streamrl.errors import BadInput
from streamrl.launch.profile import Profile
from streamrl.launch.script import batch_script, job_name
from streamrl.launch.snapshot import check_libraries
from streamrl.sweep.request import Request


def test_a_dry_run_prints_only_the_script_and_writes_nothing(tmp_path, capsys):
    out = tmp_path / "run"
    assert main(["submit", "quickstart", "--profile=v100", f"--out={out}", "--nodes=3", "--dry-run"]) == 0
    script = capsys.readouterr().out
    assert script.startswith("#!/bin/bash\n")
    directives = [line.removeprefix("#SBATCH ") for line in script.splitlines() if line.startswith("#SBATCH")]
    asked = {
        "--nodes=3",
        "--gres=gpu:v100:4",
        "--cpus-per-task=40",
        "--time=24:00:00",
        "--requeue",
        "--no-kill",
    }
    assert asked <= set(directives)
    assert len({directive.partition("=")[0] for directive in directives}) == len(directives)
    assert not out.exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["epz=0.1", "--profile=cpu"], "unknown setting 'epz'"),
        (["agent=ppo", "device=cuda", "--profile=cpu"], "needs 1 core, 1 GPU"),
        (["--profile=cpu", "--jobs=0"], "--jobs must be"),
        (["--profile=v10"], "Did you mean 'v100'"),
        (["--profile=cpu", "--wandb=a/b/c"], "a/b/c"),
        (["--profile=cpu"], "login node"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, capsys, monkeypatch, words, message):
    monkeypatch.setenv("PATH", "")
    assert main(["submit", "quickstart", *words, f"--out={tmp_path / 'run'}"]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("seed", range(20))
def test_any_text_reaches_python_as_it_was_typed(tmp_path, seed):
    pieces = [*" '\"\\\n\t#%;&*é`!{}", "$HOME", "$(exit 9)", "%j", "\n#SBATCH --x"]
    rng = random.Random(seed)
    text = "a" + "".join(rng.choices(pieces, k=12))
    out = tmp_path / text
    out.mkdir()
    echo = out / "echo"
    echo.write_text(f"#!/bin/bash\nprintf '%s\\0' \"$@\" >{tmp_path}/arguments; exit 7")
    echo.chmod(0o755)
    request = Request(text, [f"name={text}"], out, wandb=text, trials_per_gpu=3)
    script = batch_script(Profile.model_construct(python=str(echo)), request)

    assert subprocess.run(["bash", "-c", script], env={"SLURM_JOB_ID": "1"}).returncode == 7
    arguments = (tmp_path / "arguments").read_text().split("\0")[:-1]
    assert Request.parse(arguments[arguments.index("snapshot") + 1 :]) == request
    assert "#SBATCH --x" not in script.partition("\n\n")[0].splitlines()


def test_a_set_up_line_that_fails_ends_the_job(tmp_path):
    script = batch_script(
        Profile(setup=("exit_with() { return $1; }", "exit_with 5")), Request("a", [], tmp_path)
    )
    assert subprocess.run(["bash", "-c", script]).returncode == 5


def test_folders_of_the_same_name_have_different_jobs(tmp_path):
    profile = Profile()
    assert job_name(profile, tmp_path / "a" / "run") != job_name(profile, tmp_path / "b" / "run")


def test_jobs_that_can_run_side_by_side_have_different_names(tmp_path):
    profiles = [Profile(), Profile(gpus=1), Profile(partition="spare")]
    assert len({job_name(profile, tmp_path, number) for profile in profiles for number in (1, 2)}) == 6
    assert job_name(Profile(time="2h"), tmp_path) == job_name(Profile(), tmp_path)


def test_a_dependency_of_the_users_is_added_to_the_jobs_own(tmp_path):
    script = batch_script(Profile(options="--dependency=afterok:7"), Request("a", [], tmp_path))
    assert [line for line in script.splitlines() if "--dependency" in line] == [
        "#SBATCH --dependency=singleton,afterok:7"
    ]


def test_a_cpu_profile_leaves_the_trials_that_need_a_gpu(tmp_path, capsys):
    space = tmp_path / "space.yaml"
    space.write_text(
        "envs: [minatar/breakout]\nvariants: {a: {agent: stream_q}, b: {agent: ppo, device: cuda}}"
    )
    assert main(["submit", str(space), "--profile=cpu", f"--out={tmp_path / 'run'}", "--dry-run"]) == 0
    assert "1 of the trials are left for a GPU profile" in capsys.readouterr().err


@pytest.mark.slow
def test_a_plain_job_keeps_its_first_snapshot_when_requeued(tmp_path):
    space = tmp_path / "space.yaml"

    def snapshot(steps, restarts):
        space.write_text(f"base: {{agent: stream_q, env: minatar/breakout, steps: {steps}}}")
        command = [sys.executable, "-m", "streamrl.launch", "snapshot", space, "--out", tmp_path / "run"]
        slurm = {"SLURM_JOB_ID": "4", "SLURM_RESTART_COUNT": str(restarts)}
        folder = subprocess.check_output(command, env=os.environ | slurm, text=True).strip()
        return (tmp_path / folder / "space.yaml").read_text()

    assert "111" in snapshot(111, restarts=0)
    assert "111" in snapshot(222, restarts=1)
    assert "333" in snapshot(333, restarts=0)  # another job, on a cluster that reuses ids


def test_a_changed_library_is_refused_by_name(tmp_path):
    for _ in range(2):
        check_libraries(tmp_path, {"numba": "0.1", "torch": "2"})
    with pytest.raises(BadInput, match=r"began: numba 0\.1 -> 0\.2\. "):
        check_libraries(tmp_path, {"numba": "0.2", "torch": "2"})
