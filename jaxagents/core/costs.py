"""What a piece of work cost, with compiling counted apart."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from jaxagents.core import programs


@dataclasses.dataclass
class Costs:
    steps: int = 0  # live ones: never a finished lane's
    compile_seconds: float = 0.0  # tracing and loading from the cache included
    run_seconds: float = 0.0  # wall clock
    cpu_seconds: float = 0.0

    def compile(self, function: Any, *arguments: Any, variant: Any = None) -> Callable[..., Any]:
        """Compile a jitted function for these arguments."""
        began = time.perf_counter()
        compiled = programs.compiled(function, *arguments, variant=variant)
        self.compile_seconds += time.perf_counter() - began
        return compiled

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.run_seconds += time.perf_counter() - wall
        self.cpu_seconds += time.process_time() - cpu

    def run(self, compiled: Callable[..., Any], *arguments: Any) -> Any:
        with self.running():
            return jax.block_until_ready(compiled(*arguments))
