"""The entries of `info` that an environment reports at every step."""

from typing import Any

from jax import Array

from jaxagents.core.env import Env
from jaxagents.core.wrappers import Wrapper


def get_step_info(env: Env, state: Any) -> dict[str, Array]:
    """The scalars from the environment's optional `get_step_info`, under any wrappers."""
    if hasattr(env, "get_step_info"):
        return env.get_step_info(state)
    return get_step_info(env.env, state.state) if isinstance(env, Wrapper) else {}
