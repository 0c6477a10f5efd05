"""Checking on JAX's default device that the games, the Q table and CTW are exact.

`reference_digests.json` is derived from plain Python implementations, by tests/bench/references.py.
"""

import hashlib
import json
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxagents.bench.workloads import WORKLOADS, Results
from jaxagents.kernels import devices

REFERENCE_FILE = Path(__file__).with_name("reference_digests.json")
# CTW's float32 predictions are compared with float64 values, within these absolute errors.
TOLERANCES = {"probability": 4e-6, "log_probability": 1e-3}
_DENORMAL_LIMIT = 1e-29  # the original engine lets speeds decay into denormals, which XLA flushes


def compute_digest(values: Any) -> str:
    """SHA-256 of an array's shape and values. Apart from uint8 grids, the dtype has no effect."""
    array = np.asarray(values)
    if array.dtype != np.uint8:
        array = array.astype(np.float64)
        array = np.where(np.abs(array) < _DENORMAL_LIMIT, 0, array).astype("<f8")
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).hexdigest()


def summarize_results(results: Results) -> dict[str, Any]:
    """A digest of each exact result, and the values of each one that has a tolerance."""
    return {
        name: np.asarray(values).tolist() if name in TOLERANCES else compute_digest(values)
        for name, values in sorted(results.items())
    }


def load_references() -> dict[str, dict[str, Any]]:
    return json.loads(REFERENCE_FILE.read_text(encoding="utf-8"))


def find_mismatches(actual: dict[str, Any], expected: dict[str, Any]) -> list[str]:
    """The names of the results that differ between two outputs of `summarize_results`."""

    def is_equal(name: str) -> bool:
        if name in TOLERANCES and name in actual:
            return np.allclose(actual[name], expected[name], rtol=0, atol=TOLERANCES[name])
        return actual.get(name) == expected[name]

    return [name for name in expected if not is_equal(name)]


def verify_device(
    names: Iterable[str] = WORKLOADS, on_start: Callable[[str], None] | None = None
) -> dict[str, Any]:
    """Run the named checks. `passed` and `failed` list their names, and `errors` has the causes."""
    references, start_time = load_references(), time.perf_counter()
    passed, errors = [], {}
    for name in names:
        if on_start:
            on_start(name)
        try:
            actual = summarize_results(WORKLOADS[name]())
        except Exception as error:  # a device that cannot run one check may still pass the others
            errors[name] = f"{type(error).__name__}: {error}".splitlines()[0]
            continue
        if mismatches := find_mismatches(actual, references[name]):
            errors[name] = f"differs from the reference in {', '.join(mismatches)}"
        else:
            passed.append(name)
    return {
        "passed": passed,
        "failed": list(errors),
        "errors": errors,
        "device": devices.get_default_device().device_kind,
        "jax": jax.__version__,
        "seconds": round(time.perf_counter() - start_time, 1),
    }
