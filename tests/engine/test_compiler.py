import os
import subprocess
import sys

SCRIPT = """
from streamrl import jit as compiler
def double(x): return 2 * x
print(compiler.kernel(double, 0)(21), sum(len(d.stats.cache_hits) for d in compiler._compiled.values()))
"""


def start(folder, script=SCRIPT):
    (folder / "kernel.py").write_text(script)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    return lambda: subprocess.Popen(
        [sys.executable, folder / "kernel.py"], env=environment, stdout=subprocess.PIPE
    )


def output(process):
    return process.communicate()[0].decode().split()


def test_cold_starts_at_once_fill_the_cache_and_damage_to_it_is_survived(tmp_path):
    run = start(tmp_path)
    assert [output(process)[0] for process in [run() for _ in range(3)]] == ["42"] * 3
    assert output(run()) == ["42", "1"]
    for path in tmp_path.rglob("*.nbc"):
        path.write_bytes(path.read_bytes()[:100])
    assert output(run()) == ["42", "0"]


def test_a_cache_that_cant_be_written_is_done_without(tmp_path):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    assert output(start(tmp_path, no_room + SCRIPT)()) == ["42", "0"]
    assert not list(tmp_path.rglob("*.nbc"))
