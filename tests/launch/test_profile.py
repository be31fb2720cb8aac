import pytest

from streamrl.errors import BadInput
from streamrl.launch.profile import load_profile


def load(tmp_path, text, **overrides):
    (tmp_path / "site.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_profile(str(tmp_path / "site.yaml"), overrides)


def test_v100_has_ten_cores_a_gpu_and_its_trials_fill_them():
    profile = load_profile("V100")
    assert (profile.gpu_type, profile.cpus / profile.gpus) == ("v100", 10)
    assert profile.trials_per_gpu * profile.cores_per_gpu_trial == 10
    assert load_profile("cpu").gpus == 0


def test_a_profile_overrides_what_it_extends_and_options_override_both(tmp_path):
    (tmp_path / "lab.yaml").write_text("extends: v100\naccount: 007\npartition: short\n")
    profile = load(tmp_path, "extends: lab.yaml\npartition: no\ngpu_type:\nnodes: 3\n", nodes="5")
    assert (profile.account, profile.partition, profile.gpu_type) == ("007", "no", None)
    assert (profile.nodes, profile.gpus) == (5, 4)


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("time: 12:00:00", "time", 43_200),  # to plain YAML this is a number in base 60
        ("time: 2-01:30:00", "time", 178_200),
        ("time: 90m", "time", 5400),
        ("time: 3 D", "time", 259_200),
        ("memory: 64 gb", "memory", "64G"),
        ("memory: 1.5GiB", "memory", "1536M"),
        ("options: --qos long", "options", ("--qos=long",)),
        ("options: [--exclusive, --qos=long]", "options", ("--exclusive", "--qos=long")),
        ("setup: |\n  module purge\n  export A=$B\n", "setup", ("module purge\nexport A=$B",)),
    ],
)
def test_values_as_people_write_them(tmp_path, line, key, value):
    assert getattr(load(tmp_path, line), key) == value


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    text = "Nodes: 2\n\nSETUP: |\n  module purge\n  module load cuda\n"
    windows = text.replace("\n", "\r\n")
    clean = load(tmp_path, text.lower())
    assert load(tmp_path, windows.encode("utf-8-sig")) == load(tmp_path, windows.encode("utf-16")) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nodes: 2\npartiton: a", "line 2: unknown profile key 'partiton'. Did you mean 'partition'"),
        ("nodes: 2\nNodes: 3", "line 2: duplicate key"),
        ("cpus: 4\nnodes: 0", "line 2: nodes must be greater than or equal to 1, not '0'"),
        ("nodes: [1, 2]", "line 1: nodes must be one value"),
        ("time: 24", "time must be like 24:00:00"),
        ("time: 24:00", "time must be like 24:00:00"),
        ("time: 5m", "leaves nothing before the warning"),
        ("memory: 64", "needs an amount and a unit"),
        ('account: "a\\nrm -rf x"', "account must be one line"),
        ("setup:\n  - echo a: b", "Put quotes around"),
        ("options: [-p gpu]", "one long option"),
        ("options: [--signal=TERM@5]", "can't have --signal"),
        ("options: ['--dependency=afterok:1?afterok:2']", "singleton"),
        ("cpus: many", "line 1: cpus must be a valid integer, not 'many'"),
        ("extends: v100\nnodes: x", "site.yaml, line 2: nodes must be"),
        ("container: apptainer exec lab.sif", "must end with the container's Python"),
        ("extends: v10", "Did you mean 'v100'"),
        ("extends: site.yaml", "extends itself"),
        ("extends: v100\ncpus: 1", "cores_per_gpu_trial is 2, but cpus is only 1"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        load(tmp_path, text)


def test_a_profile_without_its_gpus_asks_for_none_in_any_way(tmp_path):
    profile = load(
        tmp_path, "options: [--gpus-per-node=2, --mem-per-gpu=8G, --qos=long, --dependency=after:1]"
    )
    assert profile.has_gpus
    assert (profile.without_gpus().has_gpus, profile.without_gpus().options) == (False, ("--qos=long",))
