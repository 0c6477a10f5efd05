"""Every built-in config on the device that it is placed on, beside the host's CPU."""

import importlib.util
from collections.abc import Iterator

from jaxagents.core.costs import Costs
from jaxagents.core.placement import place_training
from jaxagents.kernels import devices
from jaxagents.runs.benchmarks.measuring import Baseline, Result, rate, rate_of, rows_of
from jaxagents.runs.config import Config, built_in_configs, load_config

_MEASURED_SECONDS = 2
_NEEDED_MODULES = {"gymnax": "gymnax", "mario-evolution": "evosax"}  # by a config name's prefix


def time_training(config: Config) -> Costs:
    costs = Costs()
    for _ in rows_of(config, costs):
        if costs.run_seconds >= _MEASURED_SECONDS:
            break
    return costs


def compare_with_cpu() -> Iterator[Result]:
    """A config that is placed on the CPU has nothing to compare."""
    for name in built_in_configs():
        modules = [module for prefix, module in _NEEDED_MODULES.items() if name.startswith(prefix)]
        if not all(map(importlib.util.find_spec, modules)):
            continue
        config = load_config(name, {"run.start_from": None})
        with place_training(config.agent, "auto"):
            if devices.on_cpu():
                continue
            costs = time_training(config)
        with place_training(config.agent, "cpu"):
            cpu = Baseline(rate(time_training(config), wall=True), devices.description())
        yield rate_of(f"placement/{name}", costs, cpu)
