import os
import subprocess
import sys


def test_damaged_cache_is_compiled_again(tmp_path):
    (tmp_path / "kernel.py").write_text("""
from viewfold.core.jit import compile_kernel

@compile_kernel
def add_one(value):
    return value + 1

print(add_one(1), sum(add_one.stats.cache_hits.values()))
""")

    def run_kernel():
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, tmp_path / "kernel.py"], env=environment, text=True)

    assert run_kernel() == "2 0\n"
    for path in tmp_path.glob("cache/*/*"):
        path.write_bytes(path.read_bytes()[:40])
    assert [run_kernel(), run_kernel()] == ["2 0\n", "2 1\n"]
