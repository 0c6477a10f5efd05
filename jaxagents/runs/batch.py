"""Runs of one shape, stepped together by one compiled program."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.agent import Agent
from jaxagents.core.checks import InputError
from jaxagents.core.costs import Costs
from jaxagents.core.env import Env
from jaxagents.core.levels import check_training_levels
from jaxagents.kernels import coordination, devices
from jaxagents.runs import champion, checkpoints
from jaxagents.runs.config import Config
from jaxagents.runs.folder import Checkpoint, open_run

Row = dict[str, Any]

_LARGEST_WATCHED = 2**20  # elements; a larger array is searched for NaN only before it is saved
_RESERVED_METRICS = (  # the columns that training and sweeps add
    *("iteration", "seconds", "point"),
    *(f"evaluation_{name}{suffix}" for name in ("return", "reward") for suffix in ("", "_error")),
)


def _keys(seed: Array | int) -> tuple[Array, Array]:
    """For `init`, and the one that each iteration's is derived from."""
    # Evaluation folds a level's seed into the plain key; a split keeps training's streams apart.
    init_key, loop_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), 2**31))
    return init_key, loop_key


@jax.jit
def _init(agent: Agent, env: Env, seed: Array) -> Any:
    return agent.init(env, _keys(seed)[0])


def first_checkpoint(config: Config) -> Checkpoint:
    env, agent = config.env, config.agent
    check_training_levels(env)
    if config.run.start_from is None:
        costs, arguments = Costs(), (agent, env, config.seed)
        return Checkpoint(costs.compile(_init, *arguments)(*arguments), 0, costs)
    source = Path(config.run.start_from)
    if config.run.start_from.lower() == "champion" and not source.exists():
        source = champion.WEIGHTS
    if source.is_dir():
        run = open_run(source, {}, overridden_keys=["env"])  # its levels do not matter here
        parameters = run.config.agent.parameters(run.config.env, run.state)
    elif source.is_file():
        parameters = jax.tree.map(lambda leaf: leaf[None], checkpoints.load_policy(source))
    else:
        raise InputError(f"run.start_from: {source} does not exist")
    return Checkpoint(agent.init_from(env, parameters, _keys(config.seed)[0]), 0, Costs())


def nan_faults(state: Any, largest: float = np.inf) -> dict[str, Any]:
    """For arrays on a device or on the host."""
    return {
        f"training diverged: NaN entered the agent's {name or 'state'}": (leaf != leaf).any()
        for name, leaf in checkpoints.named_leaves(state).items()
        if leaf.size <= largest and jax.dtypes.issubdtype(leaf.dtype, jnp.floating)
    }


def first_fault(faults: dict[str, Any], iteration: int) -> InputError | None:
    found = (fault for fault, happened in faults.items() if happened)
    return next((InputError(f"{fault} in iteration {iteration}") for fault in found), None)


class _Report(NamedTuple):
    metrics: dict[str, Any]
    nans: dict[str, Array]
    has_room: Array


def _validate_metrics(metrics: Any, agent: Agent) -> None:
    """Runs while tracing, so before any training."""
    source = f"{type(agent).__name__}.iterate"
    if not (isinstance(metrics, Mapping) and "steps" in metrics):
        raise InputError(f"{source} must return its state and a dict of metrics that has 'steps'")
    for name, value in metrics.items():
        if not (isinstance(name, str) and name.strip()) or name in _RESERVED_METRICS:
            raise InputError(
                f"{source} returns a metric with the reserved name {name!r}; rename it"
            )
        if name == "faults":
            continue
        is_number = isinstance(value, Array | np.ndarray | np.generic | int | float)
        if not is_number or jnp.iscomplexobj(value):
            raise InputError(f"{source}: the metric {name!r} must be a real number, not {value!r}")
        if name != "steps" and jnp.ndim(value):
            raise InputError(
                f"{source}: the metric {name!r} must be a scalar, but has shape {jnp.shape(value)}"
            )


def one_iteration(
    fixed: tuple[Agent, Env, Array], state: Any, number: Array
) -> tuple[Any, _Report]:
    agent, env, seed = fixed
    state, metrics = agent.iterate(env, state, jax.random.fold_in(_keys(seed)[1], number))
    _validate_metrics(metrics, agent)
    has_room = jnp.bool_(agent.has_room(env, state))
    return state, _Report(metrics, nan_faults(state, _LARGEST_WATCHED), has_room)


class Slots(NamedTuple):
    """Where the runs of a batch go."""

    devices: tuple[Any, ...]
    per_device: int

    @property
    def size(self) -> int:
        return len(self.devices) * self.per_device


@functools.cache
def _program(place: Any, per_device: int | None) -> Any:
    """Of one run if `per_device` is None, and otherwise of runs stacked along a first axis."""

    def unbatched(*arguments: Any) -> Any:
        results = one_iteration(*jax.tree.map(lambda leaf: leaf[0], arguments))
        return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), results)

    function: Callable[..., Any] = one_iteration
    if per_device is not None:
        own = unbatched if per_device == 1 else jax.vmap(one_iteration)
        function = jax.shard_map(
            own, mesh=place.mesh, in_specs=place.spec, out_specs=place.spec, check_vma=False
        )
    return jax.jit(function, donate_argnums=1, out_shardings=place)


def _stacked(trees: Sequence[Any], place: Any) -> Any:
    """By way of the host, so that no device ever holds more than its share."""

    def stack(*leaves: Any) -> Array:
        if checkpoints.is_key(leaves[0]):
            data = stack(*map(jax.random.key_data, leaves))
            return jax.random.wrap_key_data(data, dtype=leaves[0].dtype)
        return jax.device_put(np.stack(leaves), place)

    return jax.tree.map(stack, *trees)


class Batch:
    """One run alone, or with `slots` several, each at its own iteration.

    A run alone uses the devices `over`, or local ones, if its agent spreads. Others keep to one.
    """

    def __init__(
        self,
        configs: Sequence[Config],
        starts: Sequence[Checkpoint],
        slots: Slots | None = None,
        over: Sequence[Any] | None = None,
    ) -> None:
        self.configs, self._slots, self._over = configs, slots, over
        self._spans_hosts = over is not None
        self.iterations, self._costs = [s.iteration for s in starts], [s.costs for s in starts]
        fixed: Any = [(config.agent, config.env, config.seed) for config in configs]
        if slots is None:
            agent = configs[0].agent
            if not over and (agent.most_devices or np.inf) < devices.get_local_device_count():
                self._over = devices.get_local_devices()[: agent.most_devices]
            self._place: Any = devices.replicated(self._over) if agent.spreads else devices.first()
            given = (fixed[0], starts[0].state)
            if over:  # across hosts, `device_put` takes a Python float for two different values
                given = jax.jit(lambda tree: tree, out_shardings=self._place)(jax.device_get(given))
            self._fixed, self._state = jax.device_put(given, self._place)
        else:
            self._place = devices.divided(slots.devices)
            # Unlike NumPy's, this stack keeps Python numbers weakly typed, as they are alone.
            fixed = jax.tree.map(lambda *leaves: jnp.stack(leaves), *self._padded(fixed))
            self._fixed = jax.device_put(fixed, self._place)
            self._state = _stacked(self._padded([start.state for start in starts]), self._place)
        jax.block_until_ready(self._state)  # filling a large table is no part of an iteration
        self._has_room = np.ones(len(configs), bool)
        self._compile()

    def _padded(self, items: list[Any]) -> list[Any]:
        """Spare slots repeat the first run, so that a short batch needs no new program."""
        assert self._slots is not None
        return items + items[:1] * (self._slots.size - len(items))

    def _numbers(self) -> np.ndarray:
        return np.array(
            self._padded(self.iterations) if self._slots else self.iterations[0], np.int32
        )

    def _compile(self) -> None:
        variant = (self._place, self._slots and self._slots.per_device)
        with contextlib.ExitStack() as context:
            if self._over:
                context.enter_context(
                    jax.sharding.use_abstract_mesh(self._place.mesh.abstract_mesh)
                )
            spent, arguments = Costs(), (self._fixed, self._state, self._numbers())
            self._compiled = spent.compile(_program(*variant), *arguments, variant=variant)
        self._share(spent)
        if self._spans_hosts:  # the first collective gives the others only 30 seconds to connect
            coordination.wait_for_hosts()

    def _share(self, spent: Costs) -> None:
        for costs in self._costs:
            costs.compile_seconds += spent.compile_seconds / len(self._costs)
            costs.run_seconds += spent.run_seconds / len(self._costs)
            costs.cpu_seconds += spent.cpu_seconds / len(self._costs)

    def _own(self, tree: Any, run: int) -> Any:
        return jax.tree.map(lambda rows: rows[run, ...], tree) if self._slots else tree

    def step(self) -> list[Row | InputError]:
        """One iteration of every run: its metrics, or why it cannot go on."""
        spent = Costs()
        self._state, reports = spent.run(self._compiled, self._fixed, self._state, self._numbers())
        self._share(spent)
        self.iterations = [done + 1 for done in self.iterations]
        reports = jax.device_get(reports)
        self._has_room = np.atleast_1d(reports.has_room)
        return [
            _row(done, self._own(reports, run), costs)
            for run, (done, costs) in enumerate(zip(self.iterations, self._costs, strict=True))
        ]

    def checkpoint(self, run: int) -> Checkpoint:
        """On the host. It is valid only until the next step."""
        state = self._own(jax.device_get(self._state), run)
        return Checkpoint(state, self.iterations[run], self._costs[run])

    def must_leave(self, run: int) -> bool:
        """It is finished, or it is about to grow apart from the others."""
        outgrown = self._slots is not None and not self._has_room[run]
        return outgrown or self.iterations[run] == self.configs[run].run.iterations

    def make_room(self) -> None:
        """For a run that is alone."""
        if self._slots is None and not self._has_room[0]:
            before, config = checkpoints.shapes(self._state), self.configs[0]
            with self._costs[0].running():
                self._state = config.agent.make_room(config.env, self._state)
            if checkpoints.shapes(self._state) != before:
                self._compile()


def _is_per_game_mean(name: str) -> bool:
    return name == "win_rate" or (name.startswith("mean_") and name != "mean_reward")


def _row(iteration: int, report: _Report, costs: Costs) -> Row | InputError:
    metrics = dict(report.metrics)
    faults = metrics.pop("faults", {})
    costs.steps += int(metrics.pop("steps").sum(dtype=np.int64))
    undefined = set(filter(_is_per_game_mean, metrics)) if metrics.get("games") == 0 else set()
    metrics = {name: v.astype(int) if v.dtype == bool else v for name, v in metrics.items()}
    faults |= {
        f"training diverged: {name} is {value}": not np.isfinite(value)
        for name, value in metrics.items()
        if name not in undefined
    }
    return first_fault(faults | report.nans, iteration) or {
        "iteration": iteration,
        "steps": costs.steps,
        **{name: None if name in undefined else value[()] for name, value in metrics.items()},
        "seconds": round(costs.run_seconds, 3),
    }
