import os
import tempfile

import jax
import pytest
from hypothesis import HealthCheck, settings

import jaxagents
from jaxagents.kernels import primitive

settings.register_profile(
    "quick",
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
)
settings.load_profile("quick")

# One fresh cache for the workers and the commands that they start. Two devices on any machine.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": _cache.name, "JAX_NUM_CPU_DEVICES": "2"}
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # they share any GPU
    jax.config.update("jax_compilation_cache_dir", _cache.name)
jaxagents.configure(cpu_devices=2)


@pytest.fixture(params=["serial", "lockstep"])
def schedule(request):
    """Runs a test under both schedules of `lanewise`. A CPU or a GPU would use the first only."""
    if request.param == "serial":
        yield request.param
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(primitive, "BACKENDS", {})
        jax.clear_caches()
        yield request.param
    jax.clear_caches()
