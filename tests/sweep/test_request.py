import os
import sys

import pytest

from streamrl.cli.main import main
from streamrl.records import RunFolder
from streamrl.sweep import node
from streamrl.sweep.request import Request

WORDS = ["sweep", "quickstart", "seeds=1", "--out"]


def test_its_words_give_the_same_request(tmp_path):
    request = Request("a.yaml", ["seeds=2"], tmp_path, trials_per_gpu=3, only="gpu", exit_when_idle=True)
    assert Request.parse(request.words()) == request


def test_a_folder_in_rays_copy_of_the_working_directory_is_refused(tmp_path, monkeypatch, capsys):
    (copy := tmp_path / "session" / "runtime_resources" / "working_dir_files" / "_ray_pkg_0").mkdir(
        parents=True
    )
    monkeypatch.chdir(copy)
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert main([*WORDS, "runs/x"]) == 2
    assert "absolute" in capsys.readouterr().err and list(copy.iterdir()) == []


def test_a_colleagues_folder_is_refused_at_once(tmp_path, monkeypatch, capsys):
    RunFolder.create(tmp_path)
    (tmp_path / "trials").mkdir()
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != tmp_path / "trials"
    )  # root may write anywhere
    assert main([*WORDS, str(tmp_path)]) == 2
    assert f"can't write to {tmp_path / 'trials'}" in capsys.readouterr().err


def test_a_job_with_no_trial_of_its_kind_ends_at_once(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # importing it now fails
    assert main([*WORDS, str(tmp_path), "--only", "gpu"]) == 0


@pytest.mark.slow
def test_a_ray_that_does_not_start_gives_a_message(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(node, "RAY", (sys.executable, "-c", "raise SystemExit('The current node timed out')"))
    assert main([*WORDS, str(tmp_path)]) == 1
    assert "Ray didn't start: The current node timed out" in capsys.readouterr().err


@pytest.mark.slow
def test_the_patch_leaves_out_the_api_server_only_where_there_is_no_dashboard(monkeypatch):
    from streamrl.sweep.ray_patches import Node, RayParams, before_start

    monkeypatch.setattr(Node, "start_api_server", original := Node.start_api_server)
    monkeypatch.setattr(Node, "start_raylet", Node.start_raylet)
    for dashboard in (True, False):
        before_start(parameters := RayParams(include_dashboard=dashboard, ray_client_server_port=10001), True)
        assert (Node.start_api_server is original) == dashboard and parameters.ray_client_server_port is None
