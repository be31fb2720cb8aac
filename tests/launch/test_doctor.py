import errno
import fcntl
import os

import pytest
import torch

from streamrl.cli.main import main
from streamrl.launch import doctor
from streamrl.launch.node import short_temp


@pytest.fixture
def check(monkeypatch, tmp_path):
    """Runs one check with the given variables."""
    for name in [name for name in os.environ if name.startswith(("SLURM_", "WANDB_"))]:
        monkeypatch.delenv(name)

    def run(name, out=tmp_path, wandb=None, **variables):
        for variable, value in variables.items():
            monkeypatch.setenv(variable, str(value))
        return next(finding for finding in doctor.examine(out, wandb, False) if finding.check == name)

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


@pytest.mark.parametrize("fault", [None, "no kernel image is available", "not close"])
def test_a_card_must_convolve_as_the_cpu_does(check, monkeypatch, fault):
    convolve = doctor._convolve

    def on_a_stand_in(device):
        if device != "cpu" and fault == "no kernel image is available":
            raise RuntimeError(f"CUDA error: {fault}")
        output, to_frames, to_weight = convolve("cpu")
        return [output, to_frames, to_weight * (0.9 if fault and device != "cpu" else 1)]

    monkeypatch.setattr(doctor, "_convolve", on_a_stand_in)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, value in {"is_available": True, "device_count": 1, "get_device_name": "V100"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    finding = check("gpu", SLURM_CPUS_ON_NODE=1, SLURM_GPUS_ON_NODE=1)
    assert finding.verdict == ("FAILED" if fault else "ok")
    assert (fault or "V100") in finding.text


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
