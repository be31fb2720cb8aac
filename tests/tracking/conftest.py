import os

import pytest

from streamrl.records import RunFolder
from tests.tracking.stand_in import KEY, StandIn

os.environ["WANDB_ERROR_REPORTING"] = "false"  # before any test module imports wandb


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test's client points at a stand-in, and sees none of the developer's logins or settings."""
    for name in [name for name in os.environ if name.startswith("WANDB_") or name == "NETRC"]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("streamrl.tracking.online.SETTLE_SECONDS", 0)  # the stand-in counts rows at once
    with StandIn() as server:
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path / "config"))
        monkeypatch.setenv("WANDB_CACHE_DIR", str(tmp_path / "cache"))
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("WANDB__GRAPHQL_RETRY_WAIT_MIN_SECONDS", "1")
        monkeypatch.setenv("WANDB__GRAPHQL_RETRY_WAIT_MAX_SECONDS", "1")
        monkeypatch.setenv("WANDB__FILE_STREAM_TRANSMIT_INTERVAL", "1")
        yield server


@pytest.fixture
def folder(tmp_path):
    return RunFolder.create(tmp_path / "my runs")
