"""`check_env`: testing a user's environment against the contract, with random actions."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxagents.core import step_checks
from jaxagents.core.checks import InputError, check_range, check_seed
from jaxagents.core.env import Env, Spec, TimeStep
from jaxagents.core.wrappers import remove_auto_reset

_REQUIRED_MEMBERS = ("num_actions", "observation_spec", "reward_range", "reset", "step")
_REWARD_TOLERANCE = 1e-5  # relative to the bound, for float32 rounding


def check_env(env: Env, *, episodes: int = 16, steps: int = 500, seed: int = 0) -> None:
    """Raise `InputError`, naming the field at fault, if `env` breaks the contract of an `Env`.

    It plays `steps` random actions in each of `episodes` episodes, and goes on past their ends.
    """
    if not isinstance(env, Env):
        raise InputError(f"check_env takes an instance of jaxagents.Env, not {env!r}")
    check_range("episodes", episodes, 1, 2**20)
    check_range("steps", steps, 1, 2**24)
    check_seed("seed", seed)
    env = remove_auto_reset(env)
    with jax.disable_jit(False):
        _validate_declarations(env)
        _validate_types(env)
        keys = jax.random.split(jax.random.key(seed), episodes)
        # Read here, because a property such as Mario's may need concrete settings.
        reward_range = jnp.array(env.reward_range, jnp.float32)
        contract_faults, step_faults = _play_episodes(env, reward_range, keys, steps)
    step_checks.raise_first_fault(step_faults | contract_faults, "in check_env")


def _validate_declarations(env: Env) -> None:
    for name in _REQUIRED_MEMBERS:
        if getattr(type(env), name) is getattr(Env, name):
            raise InputError(f"{type(env).__name__} does not define {name}")
    check_range("the env's num_actions", env.num_actions, 1, 2**31 - 1)
    if np.shape(env.reward_range) != (2,) or not env.reward_range[0] <= env.reward_range[1]:
        raise InputError(f"the env's reward_range must be (low, high), not {env.reward_range}")
    for name, spec in step_checks.list_named_specs(env):
        if not isinstance(spec, Spec):
            raise InputError(f"the env's observation_spec has {spec!r} for {name}, not a Spec")
        is_shape = isinstance(spec.shape, tuple | list) and all(
            isinstance(size, numbers.Integral) for size in spec.shape
        )
        if not (is_shape and np.all(spec.low <= spec.high)):
            raise InputError(
                f"the env's observation_spec for {name} needs a tuple as its shape and "
                f"low <= high, not {spec.shape}, {spec.low} and {spec.high}"
            )


def _name_leaves(root_name: str, tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {root_name + jax.tree_util.keystr(path): leaf for path, leaf in pairs}


def _compare_types(
    root_name: str, actual: Any, actual_source: str, expected: Any, expected_source: str
) -> None:
    actual_types, expected_types = (
        {name: f"{x.dtype}{list(x.shape)}" for name, x in _name_leaves(root_name, tree).items()}
        for tree in (actual, expected)
    )
    for name in expected_types | actual_types:
        if actual_types.get(name) != expected_types.get(name):
            raise InputError(
                f"{name} is {actual_types.get(name, 'absent')} {actual_source}, "
                f"but {expected_types.get(name, 'absent')} {expected_source}"
            )


def _validate_types(env: Env) -> None:
    """The checks that need only tracing."""

    def trace(method: str, *arguments: Any) -> tuple[Any, TimeStep]:
        def call(env: Env, *arguments: Any) -> tuple[Any, TimeStep]:
            result = getattr(env, method)(*arguments, jax.random.key(0))
            if not isinstance(result, tuple) or len(result) != 2:
                raise InputError(f"the env's {method} must return (state, TimeStep)")
            return result[0], step_checks.normalize_step(result[1])

        try:
            return jax.eval_shape(call, env, *arguments)
        except jax.errors.JAXTypeError as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"the env's {method} cannot be traced by JAX: {cause}") from error

    state, first_step = trace("reset")
    expected = jax.tree.map(
        lambda spec: jax.ShapeDtypeStruct(spec.shape, jax.dtypes.canonicalize_dtype(spec.dtype)),
        env.observation_spec,
        is_leaf=lambda node: isinstance(node, Spec),
    )
    results = {
        "reset": (state, first_step),
        "reset_to": trace("reset_to", np.int32(0)),
        "step": trace("step", state, np.int32(0)),
    }
    for method, (other_state, step) in results.items():
        source = f"after {method}"
        _compare_types("observation", step.observation, source, expected, "in observation_spec")
        _compare_types("state", other_state, source, state, "after reset")
        _compare_types("extras", step.extras, source, first_step.extras, "after reset")
    summary = jax.eval_shape(lambda state: env.summary(state), state)
    for name, value in _name_leaves("summary", summary).items():
        if value.shape != ():
            raise InputError(f"{name} must be a scalar, not an array of shape {value.shape}")


def _has_changed(before: Array, after: Array) -> Array:
    return ((before != after) & ((before == before) | (after == after))).any()  # NaN equals NaN


@jax.jit(static_argnames="step_count")
def _play_episodes(
    env: Env, reward_range: Array, keys: Array, step_count: int
) -> tuple[dict[str, Array], ...]:
    return jax.vmap(lambda key: _find_faults(env, reward_range, key, step_count))(keys)


def _find_faults(
    env: Env, reward_range: Array, key: Array, step_count: int
) -> tuple[dict[str, Array], ...]:
    """One episode's flags by message: of the checks here, and of those that every agent makes."""
    reset_key, play_key = jax.random.split(key)
    low, high = reward_range
    low, high = low - _REWARD_TOLERANCE * abs(low), high + _REWARD_TOLERANCE * abs(high)

    def advance(carry: tuple[Any, TimeStep, Array], key: Array) -> tuple[Any, dict[str, Array]]:
        (state, previous, code), (action_key, step_key) = carry, jax.random.split(key)
        action = jax.random.randint(action_key, (), 0, env.num_actions, jnp.int32)
        next_state, step = env.step(state, action, step_key)
        step, was_done = step_checks.normalize_step(step), previous.done
        step_code = step_checks.find_step_fault(env, action, step, force=True)
        code = step_checks.keep_first_fault(code, jnp.where(was_done, 0, step_code))
        before, after = (
            _name_leaves("state", values) | {"terminated": s.terminated, "truncated": s.truncated}
            for values, s in ((state, previous), (next_state, step))
        )
        flags = {
            f"{name} changed after the episode's end": was_done & _has_changed(value, after[name])
            for name, value in before.items()
        }
        flags["reward was not 0 after the episode's end"] = was_done & (step.reward != 0)
        is_outside = (step.reward < low) | (step.reward > high)
        flags["reward was outside the env's reward_range"] = ~was_done & is_outside
        return (next_state, step, code), flags

    state, step = env.reset(reset_key)
    step = step_checks.normalize_step(step)
    start = (state, step, step_checks.find_observation_fault(env, step.observation, force=True))
    (_, _, code), flags = lax.scan(advance, start, jax.random.split(play_key, step_count))
    faults = jax.tree.map(jnp.any, flags) | {"reset returned an ended episode": step.done}
    return faults, step_checks.decode_faults(env, code)
