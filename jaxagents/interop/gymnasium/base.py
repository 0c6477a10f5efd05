"""What the single and the vector environment share: spaces, and a cheap call of a compiled step."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents import envs
from jaxagents.core.checks import InputError, check_range
from jaxagents.core.env import Env, Spec, TimeStep
from jaxagents.core.placement import GYMNASIUM_THRESHOLD
from jaxagents.core.wrappers import StepLimit, episodic
from jaxagents.interop.gymnasium.packing import Packing
from jaxagents.interop.info import get_step_info
from jaxagents.interop.spaces import is_category, plain, space_of
from jaxagents.kernels import placement

_KEY_WORDS = 2


class Adapter:
    metadata: dict[str, Any]

    def __init__(
        self, env: Env | str, render_mode: str | None, settings: dict[str, Any], game_count: int = 1
    ) -> None:
        # A step is waited for at once, so handing it to a thread only doubles its time. JAX reads
        # this when it starts, and only for its CPU.
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        self._platform = placement.select_platform(game_count, GYMNASIUM_THRESHOLD)
        self.game: Env = envs.make(env, **settings) if isinstance(env, str) else env
        if settings and not isinstance(env, str):
            raise InputError("settings go with an environment's name, not with an object")
        if render_mode not in (None, "rgb_array"):
            raise InputError(f"render_mode must be None or 'rgb_array', not {render_mode!r}")
        self.render_mode = render_mode
        self.metadata = self.metadata | {"render_fps": self.game.frames_per_second}
        self._alone = isinstance(self.game.observation_spec, Spec)
        self._action_space: Any = gymnasium.spaces.Discrete(self.game.num_actions)
        self._space = space_of(self.game.observation_spec, gymnasium.spaces, self._leaf_space)
        self._carry: Any = None
        self._stepper: Stepper | None = None
        self._has_own_limit = "episode_steps" in settings

    def _limit_episodes(self, max_episode_steps: int | None) -> Env:
        """As in Gymnasium, `max_episode_steps` replaces the default limit, and -1 removes it."""
        if max_episode_steps is None:
            return episodic(self.game)
        if max_episode_steps == -1:
            return episodic(self.game) if self._has_own_limit else self.game
        check_range("max_episode_steps", max_episode_steps, 1, 2**31 - 1)
        if self._has_own_limit:
            return episodic(self.game, int(max_episode_steps))
        return StepLimit(env=self.game, steps=int(max_episode_steps))

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its own arrays, since a step donates them, and finds its program again."""
        kept = {name: value for name, value in vars(self).items() if name != "_convert"}
        return kept | {"_stepper": None, "_carry": jax.tree.map(_copy_array, self._carry)}

    def _leaf_space(self, spec: Spec) -> Any:
        if is_category(spec, self._alone):
            return gymnasium.spaces.Discrete(int(spec.high) + 1)
        dtype: Any = np.uint8 if spec.dtype == jnp.bool_ else np.dtype(spec.dtype)
        return gymnasium.spaces.Box(spec.low, spec.high, spec.shape or (1,), dtype)

    def _call_placed(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """On this environment's device. A `Stepper` stays on the device it was compiled for."""
        with placement.use_platform(self._platform):
            return function(*arguments)

    def _started(self) -> Any:
        if self._carry is None:
            raise gymnasium.error.ResetNeeded("call reset() first")
        return self._carry


def _copy_array(leaf: Array) -> Any:
    return leaf.copy() if jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) else np.array(leaf)


def fitted(env: Env, observation: Any) -> Any:
    """One observation in the shapes of its space. The host widens the categories to 64 bits."""
    spec = env.observation_spec

    def fit(leaf: Spec, value: Array) -> Array:
        if is_category(leaf, isinstance(spec, Spec)):
            return value.astype(jnp.int32)
        return jnp.atleast_1d(value.astype(jnp.uint8) if value.dtype == jnp.bool_ else value)

    return jax.tree.map(fit, plain(spec), plain(observation), is_leaf=lambda x: isinstance(x, Spec))


def host_map(space: Any, category: Callable[[Any], Any], box: Callable[[Any], Any]) -> Any:
    """A function that converts observations, far quicker than a pytree map."""
    if isinstance(space, gymnasium.spaces.Dict):
        parts = {name: host_map(part, category, box) for name, part in space.items()}
        return lambda values: {name: convert(values[name]) for name, convert in parts.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        converters = [host_map(part, category, box) for part in space]
        return lambda values: tuple(map(operator.call, converters, values))
    return category if isinstance(space, gymnasium.spaces.Discrete) else box


def observe(env: Env, state: Any, observation: Any) -> tuple[Any, dict[str, Array]]:
    """The observation and the `info` of a state, as `reset` returns them."""
    return fitted(env, observation), get_step_info(env, state)


def results_of(env: Env, state: Any, step: TimeStep) -> tuple[Any, ...]:
    return observe(env, state, step.observation), step.reward, step.terminated, step.truncated


def key_of(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def _packed_step(
    step: Any, games: int, structure: Any, settings: Any, carry: Any, action: Array
) -> Any:
    carry, report = step(structure.unflatten(settings), carry, action)
    return carry, Packing(report, games).pack(report)


class Stepper:
    """A compiled step with little to do on the host: flat arguments, and one result."""

    def __init__(self, step: Any, games: int, env: Env, carry: Any, action: Any) -> None:
        settings, structure = jax.tree.flatten(env)
        self._settings = jax.device_put(settings)
        arguments = (step, games, structure, self._settings, carry, action)
        self._compiled: Any = functools.partial(_packed_step, step, games, structure)
        if not jax.config.values["jax_disable_jit"]:  # under which a compiled call is refused
            self._compiled = _packed_step.lower(*arguments).compile()
        self._packing = Packing(jax.eval_shape(step, env, carry, action)[1], games)

    def __call__(self, carry: Any, action: Any) -> tuple[Any, Any]:
        carry, packed = self._compiled(self._settings, carry, action)
        return carry, self._packing.unpack(packed)


def key_words(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.integers(2**32, size=(*shape, _KEY_WORDS), dtype=np.uint32)
