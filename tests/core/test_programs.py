"""Programs kept for the command line give the same results, and never outlive their code."""

import os
import subprocess
import sys

SCRIPT = """
import sys, time
began = time.time_ns()
sys.path.insert(0, "ahead")
import jax, numpy as np, rule
from jaxagents.core import programs
if sys.argv[1] == "keep":
    programs.keep(began)
numbers = np.arange(int(sys.argv[2]), dtype=np.float32)
print(programs.compiled(rule.apply, numbers)(numbers).tolist())
"""
RULE = """
import jax
@jax.jit
def apply(numbers):
    print("traced")
    return numbers * {} + 1
"""


def test_a_kept_program_is_used_until_its_code_changes(tmp_path):
    def run(mode="keep", size=2):
        cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        cache["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        command = [sys.executable, "-B", "-c", SCRIPT, mode, str(size)]
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | cache, text=True)

    (tmp_path / "rule.py").write_text(RULE.format(2))
    assert run("only fill JAX's own cache") == run() == "traced\n[1.0, 3.0]\n"
    assert run() == "[1.0, 3.0]\n"
    for kept in tmp_path.glob("cache/*.program"):
        kept.write_bytes(kept.read_bytes()[:-9])
    assert run() == "traced\n[1.0, 3.0]\n"
    assert run(size=3) == "traced\n[1.0, 3.0, 5.0]\n"
    (tmp_path / "rule.py").write_text(RULE.format(5))
    assert run() == "traced\n[1.0, 6.0]\n"
    (tmp_path / "ahead").mkdir()
    (tmp_path / "ahead" / "rule.py").write_text(RULE.format(7))
    assert run() == "traced\n[1.0, 8.0]\n"
