"""Checking an environment's steps and interpreting their endings, for every agent and evaluator.

Shapes and dtypes are checked while tracing. Values are checked on the device: a step yields an
int32 fault code, a lane keeps its first one, and `decode_faults` turns codes into messages.
"""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxagents.core.checks import InputError
from jaxagents.core.env import Env, Spec, TimeStep

NO_FAULT, INVALID_ACTION, INVALID_REWARD = range(3)
_FIRST_OBSERVATION_CODE = 3  # each array of the observation has its own code
VALUE_PLACEHOLDER = "{value}"  # in a fault's message, it stands for the fault's nonzero value


def list_named_specs(env: Env) -> list[tuple[str, Spec]]:
    """Each array of the observation in pytree order, with a name such as `observation['x']`."""
    pairs = jax.tree.leaves_with_path(env.observation_spec, lambda node: isinstance(node, Spec))
    return [(f"observation{jax.tree_util.keystr(path)}", spec) for path, spec in pairs]


def normalize_step(step: TimeStep) -> TimeStep:
    """With a float32 reward and boolean flags. A step with both flags is terminated only."""
    if not isinstance(step, TimeStep):
        raise InputError(f"the env must return a jaxagents.TimeStep, not {type(step).__name__}")
    for name in ("reward", "terminated", "truncated"):
        value = getattr(step, name)
        if value is None or np.shape(value) != ():
            actual = "None" if value is None else f"an array of shape {np.shape(value)}"
            raise InputError(f"the env's TimeStep.{name} must be a scalar, not {actual}")
    terminated = jnp.asarray(step.terminated, jnp.bool_)
    return step._replace(
        reward=jnp.asarray(step.reward, jnp.float32),
        terminated=terminated,
        truncated=jnp.asarray(step.truncated, jnp.bool_) & ~terminated,
    )


def truncate_step(step: TimeStep, is_at_limit: Array) -> TimeStep:
    """Truncate a normalized step if `is_at_limit`, unless it is terminated."""
    return step._replace(truncated=step.truncated | is_at_limit & ~step.terminated)


def validate_observation_layout(env: Env, observation: Any) -> None:
    """Raise `InputError` unless the observation's arrays have the shapes of its spec."""
    specs, arrays = list_named_specs(env), jax.tree.leaves(observation)
    if len(specs) != len(arrays):
        raise InputError(
            f"the env's observation has {len(arrays)} arrays, "
            f"but its observation_spec has {len(specs)}"
        )
    for (name, spec), values in zip(specs, arrays, strict=True):
        dtype = jnp.result_type(values)
        loses_fractions = _is_floating(dtype) and not _is_floating(spec.dtype)
        if np.shape(values) != tuple(spec.shape) or loses_fractions:
            raise InputError(
                f"{name} is {dtype}{list(np.shape(values))}, but the env's observation_spec "
                f"says {np.dtype(spec.dtype)}{list(spec.shape)}"
            )


def _is_floating(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _is_outside(values: Array, spec: Spec) -> Array:
    """Whether any element is NaN or out of bounds."""
    values, low, high = jnp.asarray(values), spec.low, spec.high
    if values.dtype == jnp.bool_:
        values = values.astype(jnp.uint8)
    if isinstance(low, numbers.Real) and isinstance(high, numbers.Real):
        # In the array's own dtype: a bound must neither overflow it nor promote it.
        if _is_floating(values.dtype):
            with np.errstate(over="ignore"):
                low, high = np.array([low, high]).astype(values.dtype)
        else:
            limits = jnp.iinfo(values.dtype)
            bounds = np.clip([np.ceil(float(low)), np.floor(float(high))], limits.min, limits.max)
            low, high = (values.dtype.type(min(int(bound), limits.max)) for bound in bounds)
    with jax.numpy_rank_promotion("allow"):  # a bound may be an array
        return ~((values >= low) & (values <= high)).all()


def keep_first_fault(*codes: Array) -> Array:
    """The first of the codes that is not `NO_FAULT`, elementwise."""
    return functools.reduce(lambda first, later: jnp.where(first != NO_FAULT, first, later), codes)


def _flag_fault(is_faulty: Array, code: int) -> Array:
    return jnp.where(is_faulty, jnp.int32(code), jnp.int32(NO_FAULT))


def find_observation_fault(env: Env, observation: Any, *, force: bool = False) -> Array:
    """The code of one observation. Without `force`, a conformant env's values are not read."""
    validate_observation_layout(env, observation)
    if env.is_conformant and not force:
        return jnp.int32(NO_FAULT)
    pairs = zip(jax.tree.leaves(observation), list_named_specs(env), strict=True)
    codes = [
        _flag_fault(_is_outside(values, spec), _FIRST_OBSERVATION_CODE + index)
        for index, (values, (_, spec)) in enumerate(pairs)
    ]
    return keep_first_fault(jnp.int32(NO_FAULT), *codes)


def find_transition_fault(env: Env, action: Array, reward: Array) -> Array:
    return keep_first_fault(
        _flag_fault((action < 0) | (action >= env.num_actions), INVALID_ACTION),
        _flag_fault(~jnp.isfinite(reward), INVALID_REWARD),
    )


def find_step_fault(env: Env, action: Array, step: TimeStep, *, force: bool = False) -> Array:
    """The code of an action and the normalized step that followed it."""
    return keep_first_fault(
        find_transition_fault(env, action, step.reward),
        find_observation_fault(env, step.observation, force=force),
    )


def normalize_action(action: Any) -> Array:
    """An agent's action as an int32 scalar."""
    action = jnp.asarray(action)
    if action.shape != () or _is_floating(action.dtype):
        raise InputError(
            f"an action must be an integer scalar, not {action.dtype}{list(action.shape)}"
        )
    return action.astype(jnp.int32)


def decode_faults(env: Env, codes: Array, actions: Array | None = None) -> dict[str, Array]:
    """For each message, flags in the shape of `codes`.

    `actions` holds the action of each step that has a fault, so that the message can name it.
    """
    action_range = f"outside the env's actions, 0 to {env.num_actions - 1},"
    is_invalid = codes == INVALID_ACTION
    faults = {"the env's reward was NaN or infinite": codes == INVALID_REWARD}
    if actions is None:
        faults[f"the agent chose an action {action_range}"] = is_invalid
    else:  # 0 is a valid action, so the action can serve as the flag
        message = f"the agent chose action {VALUE_PLACEHOLDER}, {action_range}"
        faults[message] = jnp.where(is_invalid, actions, 0)
    for index, (name, spec) in enumerate(list_named_specs(env)):
        problem = "NaN or outside" if _is_floating(spec.dtype) else "outside"
        is_static = isinstance(spec.low, numbers.Real) and isinstance(spec.high, numbers.Real)
        bounds = f" ({spec.low} to {spec.high})" if is_static else ""
        message = f"{name} was {problem} the env's observation_spec{bounds}"
        faults[message] = codes == _FIRST_OBSERVATION_CODE + index
    return faults


def reduce_faults(env: Env, codes: Array) -> dict[str, Array]:
    """The `faults` metric of an iteration, from fault codes of any shape."""
    return {message: flags.any() for message, flags in decode_faults(env, codes).items()}


def raise_first_fault(faults: Mapping[str, Any], context: str) -> None:
    """On the host. `context` ends the message, as in "in evaluation"."""
    for message, flags in faults.items():
        if len(values := np.asarray(flags)[np.asarray(flags) != 0]):
            raise InputError(f"{message.replace(VALUE_PLACEHOLDER, str(values[0]))} {context}")
