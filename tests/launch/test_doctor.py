import errno
import fcntl
import os
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from streamrl.agents import gpu_check
from streamrl.cli.main import main
from streamrl.errors import BadInput
from streamrl.launch import doctor, mps
from streamrl.sweep.node import short_temp


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs one check with the given variables."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "WANDB_"))]:
        monkeypatch.delenv(name)

    def run(name, out=tmp_path, wandb=None, trials=None, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        return next(finding for finding in doctor.examine(out, wandb, False, trials) if finding.check == name)

    return run


def test_a_sound_machine_passes(tmp_path, capsys):
    assert main(["doctor", f"--out={tmp_path / 'new'}"]) == 0
    assert "ALE loads Pong" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")
def test_a_gpu_that_was_asked_for_and_is_unusable_fails(check, capsys):
    assert main(["doctor", "--gpu"]) == 1
    assert "v100-constraints.txt" in capsys.readouterr().out
    assert check("gpu", SLURM_CPUS_ON_NODE=1).verdict == "ok"
    assert check("gpu", SLURM_GPUS_ON_NODE=1).verdict == "FAILED"
    assert check("gpu", STREAMRL_SKIP_CHECKS="roms,gpu").verdict == "skipped"


@pytest.fixture
def card(monkeypatch, tmp_path):
    """Makes torch see a V100, and gives a folder on the PATH for stand-ins of NVIDIA's programs."""
    monkeypatch.setattr(torch.version, "cuda", "12.6")
    answers = {"is_available": True, "device_count": 1, "get_device_name": "V100"}
    for name, value in (answers | {"get_device_properties": SimpleNamespace(uuid="b")}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    monkeypatch.setenv("PATH", f"{tmp_path}:/bin")
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path / "no-daemon"))
    monkeypatch.setenv("STREAMRL_SKIP_CHECKS", "roms,gpu")

    def program(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / name).chmod(0o755)

    return program


@pytest.mark.parametrize("fault", [None, "no kernel image is available"])
def test_each_card_runs_a_real_update(check, card, monkeypatch, fault):
    def update(device):
        if fault:
            raise BadInput(f"CUDA error: {fault}")
        return f"{device} agrees"

    monkeypatch.setattr(gpu_check, "check", update)
    finding = check("gpu", SLURM_CPUS_ON_NODE=1, SLURM_GPUS_ON_NODE=1, STREAMRL_SKIP_CHECKS="roms")
    assert finding.verdict == ("FAILED" if fault else "ok")
    assert (fault or "V100: cuda:0 agrees") in finding.text


@pytest.mark.parametrize(
    ("mode", "trials", "verdict"),
    [
        ("Default", 1, "ok"),
        ("Default", 5, "warning"),
        ("Exclusive_Process", 1, "ok"),
        ("Exclusive_Process", None, "warning"),
        ("Exclusive_Process", 5, "FAILED"),
        ("Prohibited", 1, "FAILED"),
    ],
)
def test_a_cards_compute_mode_must_admit_its_trials(check, card, mode, trials, verdict):
    card("nvidia-smi", f"echo 'GPU-a, Prohibited'; echo 'GPU-b, {mode}'")  # the first is another job's
    assert check("sharing", trials=trials, SLURM_CPUS_ON_NODE=1, SLURM_GPUS_ON_NODE=1).verdict == verdict


def test_mps_lets_trials_share_an_exclusive_card_and_is_cleaned_up(check, card, monkeypatch):
    card("nvidia-smi", "echo 'GPU-b, Exclusive_Process'")
    started = 'echo $$ $CUDA_VISIBLE_DEVICES >"$CUDA_MPS_PIPE_DIRECTORY/x"; cd "$CUDA_MPS_PIPE_DIRECTORY"'
    card(mps.CONTROL, f'[ "$1" = -f ] || exit; {started}; mv x control; exec sleep 60')
    for name, value in {"SLURM_GPUS_ON_NODE": "2", "CUDA_VISIBLE_DEVICES": "2,3"}.items():
        monkeypatch.setenv(name, value)
    assert mps.can_start()
    with mps.daemon():
        pipes = Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"])
        pid, devices = (pipes / "control").read_text().split()
        assert (devices, os.environ["CUDA_VISIBLE_DEVICES"]) == ("2,3", "0,1")
        assert not mps.can_start()
        assert "through MPS" in check("sharing", trials=5, SLURM_CPUS_ON_NODE=1).text
    assert (pipes.exists(), psutil.pid_exists(int(pid))) == (False, False)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,3"


@pytest.mark.parametrize(
    ("name", "arguments", "verdict", "fix"),
    [
        ("memory", {"SLURM_MEM_PER_NODE": 2000}, "FAILED", "--mem="),
        ("cpus", {"SLURM_CPUS_ON_NODE": 9999}, "warning", "--cpu-bind"),
        ("roms", {"ALE_ROMS_DIR": "/nowhere"}, "FAILED", "unset ALE_ROMS_DIR"),
        ("roms", {"ENVPOOL_ASSETS_PATH": "/nowhere"}, "FAILED", "envpool-assets"),
        ("wandb", {"wandb": "p", "NETRC": "/nowhere"}, "warning", "wandb login"),
        ("wandb", {"wandb": "p", "WANDB_MODE": "disabled"}, "warning", "unset it"),
    ],
)
def test_each_fault_names_its_fix(check, name, arguments, verdict, fix):
    finding = check(name, **arguments)
    assert finding.verdict == verdict
    assert fix in finding.text.partition("Fix:")[2]


def test_a_wandb_key_is_found_but_not_shown(check, tmp_path):
    (tmp_path / "netrc").write_text("machine api.wandb.ai login user password s3cret")
    for variables in ({"NETRC": tmp_path / "netrc"}, {"NETRC": "/nowhere", "WANDB_API_KEY": "s3cret"}):
        finding = check("wandb", wandb="p", **variables)
        assert finding.verdict == "ok"
        assert "s3cret" not in finding.text


def test_folders_that_cannot_hold_a_run(check, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    (tmp_path / "file").touch()
    assert "can't write" in check("folder", out=tmp_path / "file" / "run").text
    assert "all nodes share" in check("folder", out=tmp_path / "elsewhere", SLURM_CPUS_ON_NODE=1).text
    monkeypatch.setattr(fcntl, "flock", no_locks)
    assert "can't be locked" in check("folder").text


def test_slurms_limits_win_over_the_machines(check):
    assert check("cpus", SLURM_CPUS_ON_NODE=1).text.startswith("1 of")
    assert check("memory", SLURM_MEM_PER_CPU=512).text.startswith("0.5 GiB")


@pytest.mark.parametrize(
    ("usual", "used"), [("/scratch/job_1", "/scratch/job_1"), ("/my disk", "/tmp"), ("/long" * 8, "/tmp")]
)
def test_ray_avoids_temp_folders_that_it_cannot_use(monkeypatch, usual, used):
    monkeypatch.setattr("tempfile.tempdir", usual)
    assert short_temp() == used
