"""The built-in environments."""

from typing import Any

from jaxagents.core.settings import build_part
from jaxagents.envs import gymnax_env, mario, small

__all__ = ["gymnax_env", "make", "mario", "small"]


def make(name: str, /, **settings: Any) -> Any:
    """A registered environment. The settings are those of a config's [env] table."""
    return build_part("env", settings | {"name": name}, "env")
